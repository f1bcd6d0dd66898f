"""What the RayService planner does in each state. Its clusters are `old` and `new`."""

import json

import pytest

from rayledger_core.ray.serve_config import summarize
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from tests.simulation.manifests import cluster_spec, group, serve_config
from tests.support.building import edited
from tests.support.planning import (
    DELETED,
    HOUR,
    OUTPUT,
    PAUSED,
    Row,
    Tried,
    ago,
    built,
    check,
    check_output_is_masked,
    conditions,
    head_probe,
    manifest,
    plan_row,
    pod,
    table,
)

CONFIG = "spec/rayClusterConfig"
NEW_IMAGE = {f"{CONFIG}/headGroupSpec/template/spec/containers/0/image": "ray:new", "metadata/generation": 2}
NEW_APPS = {"spec/serveConfigV2": serve_config("chat", "embed")}
INVALID = {f"{CONFIG}/workerGroupSpecs/0/minReplicas": 9}
PROMOTED = {"rayledger.io/promoted-at": ago(HOUR)}
NEW_CLUSTER = "create RayCluster from service-cluster"


def service(changes=None, **metadata):
    spec = {"serveConfigV2": serve_config("chat"), "rayClusterConfig": cluster_spec(group())}
    changes = {"metadata/finalizers": ["ray.io/rayservice-finalizer"]} | (changes or {})
    return manifest("RayService", "ray", None, changes, spec=spec, **metadata)


def sent(changes=None, seconds_ago=HOUR, **fields):
    """An entry of a cluster's Serve record, for the service's config after these changes."""
    config = summarize(service(changes))
    entry = {"config_id": config.config_id, "apps": config.apps, "incarnation": "first", "attempt": 1}
    return entry | {"at": ago(seconds_ago)} | fields


def cluster(name, changes=None, *, age=HOUR, annotations=None, **record):
    """One that the planner made for the service after these changes."""
    (create,) = (each for each in plan_row(Row("", [service(changes)], []))[0].actions if each.lane == "cluster")
    obj = built("service-cluster", service(changes), **create.recipe.params | {"name": name})
    obj["metadata"]["creationTimestamp"] = ago(age)
    obj["metadata"]["annotations"] |= (annotations or {}) | {"rayledger.io/serve": json.dumps(record)}
    return obj


def old(**record):
    return cluster("old", annotations=PROMOTED, **record)


def foreign(name, changes=None, age=HOUR):
    """One that KubeRay made."""
    return edited(cluster(name, changes, age=age), {"metadata/annotations": {}})


def head(name, state="ready", serves="true"):
    return pod(f"{name}-head", name, state, labels={"ray.io/serve": serves})


def ray_runs(name, *, config_id=None, incarnation="first", proxy=True, **apps):
    """Each app's status. `BUILDING` is Ray's `DEPLOYING` while it lists no deployments."""
    deployed = {"deployments": {"reply": ServeDeployment(status="HEALTHY")}}
    states = {
        app: ServeApp(status="DEPLOYING") if status == "BUILDING" else ServeApp(status=status, **deployed)
        for app, status in apps.items()
    }
    serve = ServeState(config_id=config_id, apps=states)
    return head_probe(name, incarnation=incarnation, proxy_healthy=proxy, serve=serve)


def traffic_to(name, endpoints=1):
    ready = [{"conditions": {"ready": True}, "targetRef": {"uid": str(each)}} for each in range(endpoints)]
    return [
        *(built(builder, service(), cluster(name)) for builder in ("serve-service", "head-service")),
        manifest("EndpointSlice", "slice", "Service/ray-serve-svc", endpoints=ready),
    ]


SERVING = [old(accepted=sent()), head("old"), ray_runs("old", chat="RUNNING"), *traffic_to("old")]
NEW = cluster("new", NEW_IMAGE, age=60, accepted=sent())
UPGRADING = [service(NEW_IMAGE), *SERVING, NEW, head("new")]
NEW_RUNS = ray_runs("new", chat="RUNNING")


def switched(retire_in=None, endpoints=1):
    marks = PROMOTED | ({} if retire_in is None else {"rayledger.io/retire-at": ago(-retire_in)})
    new = cluster("new", NEW_IMAGE, age=60, annotations=PROMOTED, accepted=sent())
    retiring = cluster("old", annotations=marks)
    return [service(NEW_IMAGE), retiring, new, head("new"), NEW_RUNS, *traffic_to("new", endpoints)]


@table(
    Row("the finalizer comes first", [service({"metadata/finalizers": []})], ["add finalizer"]),
    Row("then a cluster", [service()], [NEW_CLUSTER]),
    Row(
        "which is pending while it starts",
        [service(), cluster("old")],
        [],
        {
            "Ready": "False Initializing",
            "Reconciling": "True HeadStarting",
            "pendingServiceStatus/rayClusterName": "old",
        },
    ),
    Row(
        "and gets the traffic once its apps run",
        [service(), cluster("old", accepted=sent()), head("old"), ray_runs("old", chat="RUNNING")],
        ["annotate raycluster/old promoted-at", "create Service from serve-service"],
    ),
    Row(
        "a stable service is left alone",
        [service(), *SERVING],
        [],
        {
            "Ready": "True NonZeroServeEndpoints",
            "AppsRunning": "True AllAppsRunning",
            "UpgradeInProgress": "False NoPendingCluster",
            "activeServiceStatus/applicationStatuses/chat/status": "RUNNING",
            "numServeEndpoints": 1,
        },
    ),
    Row(
        "a first start can time out, which gives up the cluster",
        [
            service(
                {"status/conditions": conditions(Ready="Initializing")},
                annotations={"ray.io/initializing-timeout": "5m"},
            ),
            cluster("old"),
        ],
        ["delete raycluster/old", "event RayServiceInitializingTimeout"],
    ),
    Row(
        "scaling needs no new cluster",
        [service({f"{CONFIG}/workerGroupSpecs/0/replicas": 3}), *SERVING],
        ["update RayCluster from service-cluster"],
    ),
    Row(
        "nor does an appended group",
        [service({f"{CONFIG}/workerGroupSpecs": [group(), group("large")]}), *SERVING],
        ["update RayCluster from service-cluster"],
    ),
    Row("a new image does", [service(NEW_IMAGE), *SERVING], [NEW_CLUSTER]),
    Row(
        "unless upgrades are off",
        [service(NEW_IMAGE | {"spec/upgradeStrategy/type": "None"}), *SERVING],
        ["event SpecNotApplied"],
        {"Stalled": "True SpecNotApplied"},
    ),
    Row(
        "traffic stays while the new cluster deploys",
        [*UPGRADING, ray_runs("new", chat="DEPLOYING")],
        [],
        {"UpgradeInProgress": "True BothActivePendingClustersExist", "Reconciling": "True AppsDeploying"},
    ),
    Row(
        "and until it has a pod to take requests",
        [*UPGRADING, head("new", "unready"), NEW_RUNS],
        [],
        {"Reconciling": "True AwaitingEndpoint"},
    ),
    Row(
        "an upgrade that takes too long is reported",
        [service(NEW_IMAGE), *SERVING, cluster("new", NEW_IMAGE, age=1800)],
        ["event UpgradeStalled"],
    ),
    Row(
        "the new cluster is marked, then gets the traffic",
        [*UPGRADING, NEW_RUNS],
        ["annotate raycluster/new promoted-at", "update Service from serve-service"],
    ),
    Row("the old one gets a deadline", switched(), ["annotate raycluster/old retire-at"]),
    Row("is kept until then", switched(retire_in=30), [], wakes_in=30),
    Row("and is then deleted, if it has no pods", switched(retire_in=0), ["delete raycluster/old"]),
    Row(
        "but not while the new one has no endpoint",
        switched(retire_in=0, endpoints=0),
        [],
        {"Reconciling": "True RetirementHeld"},
    ),
    Row(
        "nor while a Service selects it",
        [*switched(retire_in=0), traffic_to("old")[1]],
        ["update Service from head-service"],
    ),
    Row("undoing the edit deletes the new cluster at once", [service(), *SERVING, NEW], ["delete raycluster/new"]),
    Row(
        "a further edit replaces it",
        [service(NEW_IMAGE | {f"{CONFIG}/rayVersion": "2.62.0"}), *SERVING, NEW],
        [NEW_CLUSTER, "delete raycluster/new"],
    ),
    Row(
        "an invalid edit rolls nothing out",
        [service(NEW_IMAGE | INVALID), *SERVING],
        ["event InvalidRayServiceSpec"],
        {"Ready": "True NonZeroServeEndpoints", "Stalled": "True InvalidRayServiceSpec"},
    ),
    Row(
        "nor does an unreadable Serve config",
        [service({"spec/serveConfigV2": "applications: 3"})],
        ["event InvalidRayServiceSpec"],
        {"Ready": "False ValidationFailed"},
    ),
)
def test_rollout(row):
    check(row)


def serving(changes=None, *, probe, **record):
    return [service(changes), *SERVING, old(**record), probe]


RECORD = "annotate raycluster/old serve"
RUNNING, EMPTY = ray_runs("old", chat="RUNNING"), ray_runs("old")
FAILED = ray_runs("old", chat="DEPLOY_FAILED")
RESTARTED = ray_runs("old", incarnation="second")
EDITED = serving(NEW_APPS, probe=RUNNING, accepted=sent())
SENDING = old(accepted=sent(), intent=sent(NEW_APPS, 5, attempt=2))
REJECTED = {"config_id": sent(NEW_APPS)["config_id"], "message": "no", "attempt": 2}


def sends(cause, *, from_spec=True):
    return [*["update Secret from serve-config"] * from_spec, RECORD, f"send config to old: {cause}"]


@table(
    Row("a head with no config is sent one, recorded first", serving(probe=EMPTY), sends("new-config")),
    Row("an edited config is sent", EDITED, sends("new-config")),
    Row(
        "a restarted head gets its apps back at once",
        serving(probe=RESTARTED, accepted=sent(None, 0)),
        sends("new-head"),
    ),
    Row("apps that vanish are sent again", serving(probe=EMPTY, accepted=sent()), sends("apps-missing")),
    Row("after a backoff", serving(probe=EMPTY, accepted=sent(None, 0, streak=3)), [], wakes_in=8),
    Row(
        "a build is never interrupted",
        serving(NEW_APPS, probe=ray_runs("old", chat="BUILDING"), accepted=sent(NEW_APPS)),
        [],
    ),
    Row(
        "nothing is sent to a silent head",
        serving(NEW_APPS, probe=head_probe("old", failure="timeout"), accepted=sent()),
        [],
        {"AppsRunning": "Unknown DashboardUnreachable"},
    ),
    Row(
        "someone else's config is replaced",
        serving(probe=ray_runs("old", config_id="other", chat="RUNNING"), accepted=sent(echoed=True)),
        sends("other-config"),
    ),
    Row("a failed app is retried", serving(probe=FAILED, accepted=sent()), [*sends("apps-failed"), "event AppFailing"]),
    Row(
        "three times",
        serving(probe=FAILED, accepted=sent(retries=3)),
        ["event AppFailed"],
        {"Stalled": "True AppFailed"},
    ),
    Row("a submission in flight is waited for", [*EDITED, Tried("unanswered", 5), SENDING], [], wakes_in=25),
    Row(
        "its outcome is recorded",
        [*EDITED, Tried("done", 1), old(accepted=sent(), intent=sent(NEW_APPS, 1, attempt=2))],
        [RECORD],
    ),
    Row(
        "one whose outcome was lost is repeated",
        serving(probe=RUNNING, intent=sent(None, 31)),
        sends("unconfirmed"),
    ),
    Row(
        "a refusal stalls the service",
        [*EDITED, Tried("rejected", 5, "no"), SENDING],
        ["event ServeConfigRejected", RECORD],
    ),
    Row(
        "and a new head gets the last accepted config",
        serving(NEW_APPS, probe=RESTARTED, accepted=sent(), rejected=REJECTED),
        ["event ServeConfigRejected", *sends("new-head", from_spec=False)],
    ),
    Row(
        "after which the refused one gets another try",
        serving(NEW_APPS, probe=RUNNING, accepted=sent(attempt=3), rejected=REJECTED),
        ["event ServeConfigRejected", *sends("new-config")],
    ),
    Row(
        "a head does not stay empty because a new config keeps failing",
        [*EDITED, Tried("failed", 5), SENDING, EMPTY],
        sends("apps-missing", from_spec=False),
    ),
    Row(
        "during an upgrade the old cluster is healed with its own config",
        [*serving(NEW_IMAGE | NEW_APPS, probe=RESTARTED, accepted=sent()), NEW],
        sends("new-head", from_spec=False),
    ),
    Row(
        "and so it is after an invalid edit",
        serving(INVALID | NEW_APPS, probe=RESTARTED, accepted=sent()),
        ["event InvalidRayServiceSpec", *sends("new-head", from_spec=False)],
    ),
)
def test_serve_config(row):
    check(row)


LABEL = "label pod/old-head serve"


@table(
    Row("a head whose proxy answers takes requests", [service(), *SERVING, head("old", serves="false")], [LABEL]),
    Row("one whose proxy does not stops", [service(), *SERVING, ray_runs("old", proxy=False, chat="RUNNING")], [LABEL]),
    Row(
        "while that is unknown, the label stays", [service(), *SERVING, ray_runs("old", proxy=None, chat="RUNNING")], []
    ),
    Row("an excluded head takes none", [service({"spec/excludeHeadPodFromServeSvc": True}), *SERVING], [LABEL]),
    Row(
        "deleted Services are made again",
        [service(), *SERVING[:3]],
        ["create Service from serve-service", "create Service from head-service"],
    ),
    Row(
        "a renamed serve Service replaces the old one",
        [
            service({"spec/serveService/metadata/name": "front"}),
            *SERVING,
            built("serve-service", service({"spec/serveService/metadata/name": "front"}), old()),
        ],
        ["delete service/ray-serve-svc"],
    ),
    Row(
        "a cluster that was given the traffic by hand is no longer retired",
        [service(), *SERVING, cluster("old", annotations={"rayledger.io/retire-at": ago(0)}, accepted=sent())],
        ["annotate raycluster/old promoted-at -retire-at"],
    ),
    Row(
        "Ready is false once the endpoints are gone",
        [service({"status/conditions": conditions(Ready="NonZeroServeEndpoints")}), *SERVING, *traffic_to("old", 0)],
        [],
        {"Ready": "False ZeroServeEndpoints", "numServeEndpoints": None},
    ),
)
def test_traffic(row):
    check(row)


SUSPEND = {"spec/suspend": True}
SUSPENDING = {"status/conditions": conditions(Suspending="SuspendRequested")}
DELETES_ALL = ["delete raycluster/old", "delete service/ray-head-svc service/ray-serve-svc"]


@table(
    Row("the condition is stored first", [service(SUSPEND), *SERVING], [], {"Suspending": "True SuspendRequested"}),
    Row("then clusters and Services go", [service(SUSPEND | SUSPENDING), *SERVING], DELETES_ALL),
    Row("even if the flag is flipped back", [service(SUSPENDING), *SERVING], DELETES_ALL),
    Row(
        "it is suspended once they are gone",
        [service(SUSPEND | SUSPENDING | {"status/numServeEndpoints": 1})],
        [],
        {"Suspended": "True SuspendComplete", "Suspending": "False SuspendComplete", "numServeEndpoints": None},
    ),
    Row("a resumed service starts afresh", [service({"status/conditions": conditions(Suspended="")})], [NEW_CLUSTER]),
    Row(
        "a paused one is only reported on",
        [service(NEW_IMAGE, annotations=PAUSED), *SERVING],
        [],
        {"Reconciling": "True Paused"},
    ),
    Row(
        "a paused cluster is not retired",
        [service(), *SERVING, cluster("new", NEW_IMAGE, age=60, annotations=PAUSED)],
        [],
        {"Reconciling": "True Paused"},
    ),
    Row("a deleted service deletes its clusters", [service(DELETED), *SERVING], ["delete raycluster/old"]),
    Row("and then goes", [service(DELETED)], ["remove finalizer"]),
    Row(
        "at once, if they are to be orphaned",
        [service(DELETED | {"metadata/finalizers": ["orphan", "ray.io/rayservice-finalizer"]}), *SERVING],
        ["remove finalizer"],
    ),
)
def test_suspension_and_deletion(row):
    check(row)


ADOPTS = "annotate raycluster/old built-from promoted-at"
INJECTED = {f"{CONFIG}/headGroupSpec/template/spec/containers/0/env": [{"name": "INJECTED", "value": "1"}]}


@table(
    Row("a cluster that matches the spec is only marked", [service(), foreign("old"), *traffic_to("old")], [ADOPTS]),
    Row(
        "what a webhook added is no edit",
        [service(), foreign("old", INJECTED), *traffic_to("old")],
        ["event AdoptedWithDifferences", ADOPTS],
    ),
    Row(
        "an edit that was waiting is not adopted away",
        [service(NEW_IMAGE), foreign("old"), *traffic_to("old")],
        [ADOPTS],
    ),
    Row(
        "where it may be either, a person decides",
        [service({"metadata/generation": 2}), foreign("old", INJECTED), *traffic_to("old")],
        ["annotate raycluster/old unconfirmed-spec built-from promoted-at"],
    ),
    Row(
        "and the service is stalled until then",
        [
            service(),
            *SERVING,
            cluster("old", annotations=PROMOTED | {"rayledger.io/unconfirmed-spec": "true"}, accepted=sent()),
        ],
        ["event SpecUnconfirmed"],
    ),
    Row(
        "an upgrade under way is carried on",
        [
            service(NEW_IMAGE | {"status/pendingServiceStatus/rayClusterName": "new", "status/observedGeneration": 2}),
            *(foreign("old"), foreign("new", NEW_IMAGE, age=60), *traffic_to("old")),
        ],
        [ADOPTS, "annotate raycluster/new built-from"],
    ),
    Row(
        "a cluster that KubeRay was retiring gets the full delay",
        [service(), *SERVING, foreign("older")],
        ["annotate raycluster/older retire-at"],
    ),
    Row("running apps of an unknown config are confirmed", serving(probe=RUNNING), sends("unconfirmed")),
)
def test_adoption(row):
    check(row)


@pytest.mark.parametrize("retries", [0, 3])
def test_an_apps_output_can_be_masked_where_it_is_quoted(retries):
    probe = head_probe("old", serve=ServeState(apps={"chat": ServeApp(status="DEPLOY_FAILED", message=OUTPUT)}))
    check_output_is_masked(serving(probe=probe, accepted=sent(None, 0, retries=retries)))


def test_a_refusal_can_be_masked_where_it_is_quoted():
    check_output_is_masked(serving(NEW_APPS, probe=RUNNING, accepted=sent(), rejected=REJECTED | {"message": OUTPUT}))
