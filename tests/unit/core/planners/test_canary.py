"""An incremental upgrade from `old` to `new`, with a surge of 50 and steps of 25. Its analysis is a stand-in."""

import json

import pytest

from rayledger_core.builders import recipes, updates
from rayledger_core.planners.service import analysis
from rayledger_core.ray import labels
from rayledger_core.state.release_failures import Baseline, Failure
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from tests.simulation.manifests import serve_config
from tests.support.building import edited
from tests.support.planning import (
    HOUR,
    NOW,
    Row,
    ago,
    built,
    check,
    conditions,
    head_probe,
    manifest,
    plan_row,
    pod,
    table,
)
from tests.unit.core.planners.test_releases import before, good, revision, with_record
from tests.unit.core.planners.test_service import CONFIG, NEW_CLUSTER, NEW_IMAGE, PROMOTED, cluster, head, sent, service

STRATEGY = "NewClusterWithIncrementalUpgrade"
OPTIONS = {"gatewayClassName": "traefik", "maxSurgePercent": 50, "stepSizePercent": 25, "intervalSeconds": 30}
V1 = {
    "spec/upgradeStrategy": {"type": STRATEGY, "clusterUpgradeOptions": OPTIONS},
    f"{CONFIG}/enableInTreeAutoscaling": True,
    f"{CONFIG}/autoscalerOptions": {"version": "v2"},
    f"{CONFIG}/headGroupSpec/rayStartParams": {"num-cpus": "0"},
    f"{CONFIG}/workerGroupSpecs/0/rayStartParams": {"num-cpus": "1"},
    f"{CONFIG}/workerGroupSpecs/0/minReplicas": 4,
    f"{CONFIG}/workerGroupSpecs/0/maxReplicas": 8,
    f"{CONFIG}/workerGroupSpecs/0/replicas": 4,
}
V2 = V1 | {"spec/serveConfigV2": serve_config("chat").replace("app_chat", "app_two"), "metadata/generation": 2}
V3 = V2 | NEW_IMAGE | {"metadata/generation": 3}
FAILURE = Failure(reason="RequestsFailing", at=NOW, app="chat")
SHARE, RESIZE = "annotate raycluster/new traffic", "update RayCluster from resized-cluster"
REROUTE = "update HTTPRoute from http-route"


@pytest.fixture(autouse=True)
def verdict(monkeypatch):
    """What the analysis says. By default the requests have gone well."""
    found = {"passed": True}
    monkeypatch.setattr(analysis, "analyze", lambda *_: analysis.Analysis(**found))
    return found


def upgrading(spec=V2, changes=None, *, failure=None, unhealthy=(), **asked):
    fields = {"failure": failure, "strategy": STRATEGY, "baseline": Baseline(unhealthy=unhealthy)}
    items = good(1, V1, ended_at=before(600)), revision(2, V2, rollback_to=1, **fields)
    return with_record(spec | (changes or {}), items, **asked)


def side(name, capacity=100, *, at=None, running=None, workers=0, changed=60, marks=None, **record):
    """A cluster that is to have this capacity. Ray has it `at` that one, and its deployment has 4 replicas in full."""
    spec, at = (V1, V2)[name == "new"], capacity if at is None else at
    record = {"accepted": sent(spec, target_capacity=at if at < 100 else None)} | record
    obj = cluster(name, spec, age=HOUR if name == "old" else 600, annotations=marks, **record)
    if (name, capacity, at) != ("old", 100, 100) or running is not None:
        lowered = {"lowered_at": ago(changed), "workers": 4, "shutdown_seconds": 600}
        wanted = {"percent": capacity} | (lowered if name == "old" and capacity < 100 else {"raised_at": ago(changed)})
        obj = obj | {key: built("resized-cluster", service(spec), obj, capacity=wanted)[key] for key in ["spec"]}
        obj["metadata"]["annotations"][labels.CAPACITY] = json.dumps(wanted | {"min_replicas": {"small": 4}})
    target = 4 * at // 100
    running = target if running is None else running
    healthy = running == target
    replicas = {"target_replicas": target, "running_replicas": running}
    ips = tuple(f"192.0.2.{10 + each}" for each in range(running))
    deployment = ServeDeployment(status="HEALTHY" if healthy else "UPSCALING", replica_ips=ips, **replicas)
    app = ServeApp(status="RUNNING" if healthy else "DEPLOYING", deployments={"reply": deployment})
    serve = ServeState(apps={"chat": app}, target_capacity=at if at < 100 else None)
    ready = [{"conditions": {"ready": True}, "targetRef": {"uid": name}}]
    return [
        obj,
        head(name),
        head_probe(name, proxy_healthy=True, serve=serve),
        built("cluster-serve-service", service(spec), obj),
        manifest("EndpointSlice", name, f"Service/{name}-serve-svc", endpoints=ready),
        *(pod(f"{name}-{each}", name, changes={"status/podIP": f"192.0.2.{10 + each}"}) for each in range(workers)),
    ]


def old(capacity=100, **options):
    return side("old", capacity, **{"marks": PROMOTED} | options)


def new(capacity, share=0, *, routed=60, **options):
    record = {"percent": share, "moved_at": ago(routed or 1), "routed_at": ago(routed) if routed else None}
    return side("new", capacity, **{"marks": {labels.TRAFFIC: json.dumps(record)} if share else {}} | options)


def routed(share=0, *, active="old", accepted=2, **weights):
    """The route is at generation 2, and its controller has seen the generation `accepted`."""

    def holds(generation, *types):
        return [{"type": type, "status": "True", "observedGeneration": generation} for type in types]

    weights = weights or {"old": 100 - share, "new": share}
    backends = [{"cluster": name, "port": 8000, "weight": weight} for name, weight in weights.items()]
    route = built("http-route", service(V1), backends=backends)
    parent = {"parentRef": route["spec"]["parentRefs"][0], "conditions": holds(accepted, "Accepted", "ResolvedRefs")}
    return [
        edited(route, {"metadata/generation": 2, "status": {"parents": [parent]}}),
        built("gateway", service(V1)) | {"status": {"conditions": holds(1, "Accepted", "Programmed")}},
        *(built(builder, service(V1), cluster(active, V1)) for builder in ("serve-service", "head-service")),
    ]


def actions(*given):
    return plan_row(Row("", list(given), []))[0].actions


def changes(*given):
    """The capacity that each cluster is given, and the pending one's `share`."""
    found = {}
    for action in actions(*given):
        if action.do in ("create", "update") and "capacity" in action.recipe.params:
            found[action.target.name if action.do == "update" else "created"] = action.recipe.params["capacity"][
                "percent"
            ]
        elif action.do == "patch-metadata" and (share := action.metadata.get("annotations", {}).get(labels.TRAFFIC)):
            found["share"] = json.loads(share)["percent"]
    return found


def submissions(*given):
    sends = (each for each in actions(*given) if each.do == "submit-serve-config")
    return [(each.cluster.name, each.config_id, each.target_capacity, each.shutdown_seconds) for each in sends]


def waits(title, given, reason, **status):
    return Row(title, given, [], {"Reconciling": f"True {reason}", **status})


OLD_CONFIG, NEW_CONFIG = sent(V1)["config_id"], sent(V2)["config_id"]
FIRST_STEP = [*old(), *new(50, 25), *routed(25)]
LATE_STEP = [*old(50), *new(100, 75), *routed(75)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([*old(), *new(0), *routed()], {"new": 50}),
        ([*old(), *new(50), *routed()], {"share": 25}),
        (FIRST_STEP, {"share": 50}),
        ([*old(), *new(50, 50), *routed(50)], {"old": 50}),
        ([*old(50, workers=2), *new(50, 50), *routed(50)], {"new": 100}),
        (LATE_STEP, {"share": 100}),
    ],
)
def test_the_steps(given, expected):
    assert changes(upgrading(), *given) == expected


@table(
    Row(
        "a step lasts for its interval",
        [upgrading(), *old(), *new(50, 25, routed=10), *routed(25)],
        [],
        {
            "Reconciling": "True StepInterval",
            "UpgradeInProgress": "True BothActivePendingClustersExist",
            "RollbackInProgress": None,
            "activeServiceStatus/targetCapacity": 100,
            "activeServiceStatus/trafficRoutedPercent": 75,
            "pendingServiceStatus/targetCapacity": 50,
            "pendingServiceStatus/trafficRoutedPercent": 25,
            "pendingServiceStatus/lastTrafficMigratedTime": ago(10),
        },
        wakes_in=20,
    ),
    Row("which begins once it is in force", [upgrading(), *old(), *new(50, 25, routed=0), *routed(25)], [SHARE]),
    Row("the route follows the share, whoever edits it", [upgrading(), *old(), *new(50, 25), *routed(90)], [REROUTE]),
    waits("idle workers go first", [upgrading(), *old(50, workers=4), *new(50, 50), *routed(50)], "WaitingForWorkers"),
    Row(
        "but are not waited for without end",
        [upgrading(), *old(50, workers=4, changed=HOUR), *new(50, 50), *routed(50)],
        [RESIZE],
    ),
    waits(
        "as do those of the release before",
        [
            upgrading(),
            *old(),
            *new(0),
            *routed(),
            cluster("older", V1, age=2 * HOUR, annotations={labels.RETIRE_AT: ago(-30)}),
            pod("older-0", "older"),
        ],
        "WaitingForWorkers",
    ),
    waits("a pause holds", [upgrading(rollout_paused="true"), *FIRST_STEP], "RolloutPaused"),
    Row(
        "an invalid edit holds too",
        [upgrading(changes={f"{CONFIG}/workerGroupSpecs/0/minReplicas": 9}), *FIRST_STEP],
        ["event InvalidRayServiceSpec"],
    ),
    Row(
        "suspension takes the route away",
        [upgrading(changes={"spec/suspend": True, "status/conditions": conditions(Suspending="")}), *routed(25)[:2]],
        ["delete httproute/ray-httproute", "delete gateway/ray-gateway"],
    ),
)
def test_what_a_step_waits_for(row):
    check(row)


def test_a_step_holds_until_its_requests_are_known_and_says_why(verdict):
    verdict.update(passed=False, waiting="its metrics cannot be read")
    plan, status = plan_row(Row("", [upgrading(), *FIRST_STEP], []))
    assert [each.do for each in plan.actions] == ["patch-status"]
    assert (
        "its metrics cannot be read"
        in next(each for each in status["conditions"] if each["type"] == "Reconciling")["message"]
    )


def test_with_rollback_off_a_failing_step_holds(verdict):
    verdict.update(passed=False, failure=FAILURE)
    given = [upgrading(auto_rollback="false"), *FIRST_STEP]
    check(Row("", given, ["event ReleaseFailing"], {"Stalled": "True ReleaseFailing"}))


@pytest.mark.parametrize(
    ("promote", "expected"), [("2", {"share": 50}), ("2:25", {"share": 50}), ("2:0", {}), ("1", {})]
)
def test_promote_skips_the_wait_of_the_step_that_it_names(verdict, promote, expected):
    verdict.update(passed=False)
    assert changes(upgrading(promote=promote), *old(), *new(50, 25, routed=1), *routed(25)) == expected


def test_promote_does_not_outrun_the_replicas():
    assert changes(upgrading(promote="2"), *old(), *new(50, running=1), *routed()) == {}


def test_replicas_get_time_for_their_streams_before_any_is_stopped():
    rest = [*new(50, 50), *routed(50)]
    assert submissions(upgrading(), *old(50, at=100), *rest) == [("old", OLD_CONFIG, None, 600)]
    prepared = old(50, at=100, accepted=sent(V1, shutdown_seconds=600))
    assert submissions(upgrading(), *prepared, *rest) == [("old", OLD_CONFIG, 50, 600)]


@pytest.mark.parametrize("state", [{"at": 100}, {"running": 4, "workers": 4}])
def test_the_new_cluster_grows_only_once_ray_has_shrunk_the_old_one(state):
    assert changes(upgrading(), *old(50, **state), *new(50, 50), *routed(50)) == {}


def test_the_least_number_of_workers_follows_the_capacity_down_and_up_again():
    def bounds(live, action):
        inputs = recipes.BuildInputs(service(V2), action.recipe.params, Policy(), live)
        updated = updates.applied(live, recipes.build(action.recipe.builder, inputs), action.recipe.params)
        return [updated["spec"]["workerGroupSpecs"][0][key] for key in ("minReplicas", "replicas")]

    [create] = actions(upgrading(), *old(), *routed(old=100))
    [group] = built("service-cluster", service(V2), **create.recipe.params)["spec"]["workerGroupSpecs"]
    assert (group["minReplicas"], group["replicas"]) == (0, 0)
    [lower] = actions(upgrading(), *old(), *new(50, 50), *routed(50))
    assert bounds(old()[0], lower) == [2, 4]
    [restore] = actions(upgrading(V1), *old(50), *routed(old=100))
    assert bounds(old(50)[0], restore) == [4, 4]


# KubeRay's traps


def test_a_change_to_the_serve_config_alone_gets_a_new_cluster():
    check(Row("", [upgrading(), *old(), *routed(old=100)], [NEW_CLUSTER]))


def test_a_failing_step_is_taken_back_by_itself(verdict):
    verdict.update(passed=False, failure=FAILURE)
    assert changes(upgrading(), *FIRST_STEP) == {"share": 0}


def test_a_new_cluster_that_never_gets_its_replicas_has_a_deadline():
    given = [upgrading(upgrade_deadline="5m"), *old(), *new(50, running=0, changed=400), *routed()]
    check(Row("", given, ["event UpgradeStalled"], {"Stalled": "True UpgradeStalled"}))


@pytest.mark.parametrize("state", [{"at": 50}, {"running": 3}])
def test_traffic_waits_for_the_replicas_of_the_raised_capacity(state):
    assert changes(upgrading(), *old(50), *new(100, 50, **state), *routed(50)) == {}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (LATE_STEP, {"share": 50}),
        ([*old(50), *new(100, 50), *routed(50)], {"new": 50}),
        ([*old(50), *new(50, 50), *routed(50)], {"old": 100}),
        ([*old(100, at=50), *new(50, 50), *routed(50)], {}),
        ([*old(100, running=2), *new(50, 50), *routed(50)], {}),
        ([*old(100, running=3), *new(50, 50), *routed(50)], {"share": 25}),
        ([*old(100, running=3, changed=HOUR), *new(50, 50), *routed(50)], {"share": 0}),
    ],
)
@pytest.mark.parametrize(
    "owner", [upgrading(failure=FAILURE), upgrading(V1), upgrading(V3)], ids=["failed", "reverted", "third"]
)
def test_a_rollback_follows_the_old_replicas_and_keeps_the_old_config(owner, given, expected):
    assert changes(owner, *given) == expected
    assert all(config == OLD_CONFIG for name, config, *_ in submissions(owner, *given) if name == "old")


@pytest.mark.parametrize(("status", "expected"), [("DEPLOY_FAILED", {"share": 25}), ("DEPLOYING", {})])
def test_a_third_spec_does_not_wait_for_an_old_cluster_that_cannot_start(status, expected):
    broken = head_probe("old", proxy_healthy=True, serve=ServeState(apps={"chat": ServeApp(status=status)}))
    assert changes(upgrading(V3), *old(), broken, *new(50, 25), *routed(25)) == expected
    assert changes(upgrading(V1), *old(), broken, *new(50, 25), *routed(25)) == {}


def test_the_new_cluster_then_takes_the_traffic():
    broken = head_probe("old", proxy_healthy=True, serve=ServeState(apps={"chat": ServeApp(status="DEPLOY_FAILED")}))
    taking_over = new(50, marks={labels.TRAFFIC: '{"percent": 25, "rollback": true}'})
    assert changes(upgrading(V3), *old(), broken, *taking_over, *routed(25)) == {"share": 100}


def test_a_restarted_old_head_gets_its_own_config_at_its_own_capacity():
    empty = head_probe("old", incarnation="second", proxy_healthy=True, serve=ServeState())
    assert submissions(upgrading(), *LATE_STEP, empty) == [("old", OLD_CONFIG, 50, None)]


def test_conditions_of_an_earlier_generation_do_not_count():
    check(waits("", [upgrading(), *old(), *new(50, 25, routed=0), *routed(25, accepted=1)], "WaitingForGateway"))


def test_a_step_keeps_what_users_added_to_the_route():
    route, *rest = routed(25)
    filters = [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"remove": ["cookie"]}}]
    route = edited(route, {"spec/hostnames": ["chat.example"], "spec/rules/0/filters": filters})
    [update] = actions(upgrading(), *old(), *new(50, 50, routed=0), route, *rest)
    params = update.recipe.params
    spec = updates.applied(route, built("http-route", service(V2), **params), params)["spec"]
    assert [each["weight"] for each in spec["rules"][0]["backendRefs"]] == [50, 50]
    assert (spec["hostnames"], spec["rules"][0]["filters"]) == (["chat.example"], filters)


def test_the_serve_service_follows_the_active_cluster():
    switch = ["annotate raycluster/new promoted-at", "update Service from serve-service"]
    check(Row("", [upgrading(), *old(50), *new(100, 100), *routed(100)], switch))


@pytest.mark.parametrize("field", ["stepSizePercent", "maxSurgePercent"])
def test_a_pace_that_would_never_end_is_refused(field):
    owner = upgrading(changes={f"spec/upgradeStrategy/clusterUpgradeOptions/{field}": 0})
    check(Row("", [owner, *old(), *routed(old=100)], ["event InvalidRayServiceSpec"]))


def test_a_waiting_upgrade_writes_its_status_once():
    given = [*old(), *new(50, 25, routed=10), *routed(25)]
    _, status = plan_row(Row("", [upgrading(), *given], []))
    assert actions(upgrading() | {"status": status}, *given) == ()


# Losses, and other changes mid-way


def test_if_the_active_cluster_is_lost_the_pending_one_takes_everything():
    switch = ["annotate raycluster/new promoted-at", "update Service from serve-service"]
    check(Row("", [upgrading(), *new(50, 25), *routed(25)], [REROUTE, RESIZE, *switch]))


def test_if_the_pending_cluster_is_lost_the_upgrade_begins_again():
    check(Row("", [upgrading(), *old(50), *routed(75)], [NEW_CLUSTER, REROUTE]))
    assert changes(upgrading(), *old(50), *new(0), *routed()) == {"old": 100}


def test_a_pending_cluster_that_is_down_loses_its_share_even_in_a_pause():
    assert changes(upgrading(rollout_paused="true"), *LATE_STEP, head("new", "unready")) == {"share": 0}


def test_a_rollback_leaves_no_requests_on_a_cluster_that_is_down():
    assert changes(upgrading(failure=FAILURE), *LATE_STEP, head("new", "unready")) == {"share": 0}


def test_a_rollback_is_not_over_while_the_failed_release_has_traffic():
    plan, _ = plan_row(Row("", [upgrading(failure=FAILURE), *LATE_STEP], [], records_revisions=True))
    assert "revisions" not in {each.lane for each in plan.actions}


def test_a_deployment_that_keeps_its_short_timeout_is_named_once_the_cluster_shrinks():
    rest = old(50, accepted=sent(V1, target_capacity=50, shutdown_seconds=600))
    short = ServeApp(status="RUNNING", deployments={"reply": ServeDeployment(status="HEALTHY", shutdown_seconds=20)})
    probe = head_probe("old", proxy_healthy=True, serve=ServeState(apps={"chat": short}, target_capacity=50))
    warning, *_ = actions(upgrading(), *LATE_STEP, *rest, probe)
    assert warning.reason == "ShutdownTimeoutNotRaised" and "reply of app chat" in warning.because


def test_an_app_that_was_broken_before_does_not_hold_a_rollback_up():
    broken = ServeApp(status="UNHEALTHY", deployments={"reply": ServeDeployment(status="UNHEALTHY", target_replicas=1)})
    probe = head_probe("old", proxy_healthy=True, serve=ServeState(apps=old()[2].serve.apps | {"rank": broken}))
    assert changes(upgrading(failure=FAILURE, unhealthy=("rank",)), *FIRST_STEP, probe) == {"share": 0}


def test_a_rollback_does_not_send_requests_to_a_cluster_that_is_down():
    assert changes(upgrading(V1), *FIRST_STEP, head("old", "unready")) == {}


@table(
    Row(
        "it is reported in KubeRay's words",
        [upgrading(V1), *old(100, running=2), *new(50, 50), *routed(50)],
        [],
        {"RollbackInProgress": "True DesiredClusterSpecChanged", "Reconciling": "True WaitingForReplicas"},
    ),
    Row(
        "the cluster that was given up is drained, and only then does a third one start",
        [upgrading(V3), *old(), *side("new", 50, marks={labels.TRAFFIC: '{"percent": 0}'}), *routed()],
        [NEW_CLUSTER, "annotate raycluster/new retire-at"],
    ),
)
def test_the_end_of_a_rollback(row):
    check(row)


def test_a_release_that_fails_after_the_switch_goes_back_to_the_cluster_that_is_left():
    owner, bad = upgrading(failure=FAILURE), side("new", marks=PROMOTED)
    retiring = old(50, marks=PROMOTED | {labels.RETIRE_AT: ago(-30)})
    [revive] = (
        each for each in actions(owner, *bad, *retiring, *routed(active="new", new=100)) if each.lane == "traffic/old"
    )
    assert revive.metadata["annotations"][labels.RETIRE_AT] is None
    called_back = old(50, marks=PROMOTED | {labels.TRAFFIC: '{"percent": 0, "rollback": true}'})
    given = [*bad, *called_back, *routed(active="new", new=100, old=0)]
    assert changes(owner, *given) == {"share": 50}
    half_way = old(50, marks=PROMOTED | {labels.TRAFFIC: '{"percent": 50, "rollback": true}'})
    assert changes(upgrading(V3), *bad, *half_way, *routed(active="new", new=50, old=50)) == {"new": 50}


def test_leaving_the_strategy_mid_way_ends_in_one_switch_at_full_size():
    owner = upgrading(changes={"spec/upgradeStrategy": {"type": "NewCluster"}})
    assert changes(owner, *old(50), *new(50, 50), *routed(50)) == {"old": 100, "new": 100}
    switch = ["annotate raycluster/new promoted-at", "update Service from serve-service"]
    check(Row("", [owner, *old(), *new(100, 50), *routed(50)], switch))


def test_an_upgrade_that_kuberay_began_goes_on_from_its_status_and_route(monkeypatch):
    monkeypatch.undo()
    reports = {
        "status/activeServiceStatus": {"rayClusterName": "old", "targetCapacity": 50},
        "status/pendingServiceStatus": {"rayClusterName": "new", "targetCapacity": 100},
    }
    owner, theirs = service(V3 | reports), []
    for (obj, *rest), spec in ((old(50), V1), (new(100), V3)):
        adopted = cluster(obj["metadata"]["name"], spec, age=HOUR if spec is V1 else 600)
        theirs += [edited(adopted, {"metadata/annotations": adopted["metadata"]["annotations"] | PROMOTED}), *rest]
    assert changes(owner, *theirs, *routed(75)) == {"share": 75}
    assert submissions(owner, *theirs, *routed(75)) == [("new", NEW_CONFIG, None, None)]
    theirs[5]["metadata"]["annotations"][labels.TRAFFIC] = json.dumps({"percent": 75, "routed_at": ago(60)})
    theirs[5]["metadata"]["annotations"][labels.SERVE_RECORD] = json.dumps({"accepted": sent(V3)})
    assert changes(owner, *theirs, *routed(75)) == {"share": 100}
