"""What the planners make for each batch scheduler, and when pods wait for it."""

import json
import random

import pytest

from rayledger_core import lint
from rayledger_core.builders import recipes
from rayledger_core.kube import quantities
from rayledger_core.kube.timestamps import format_time
from rayledger_core.ray.kinds import PLUGINS_POD_GROUP, VOLCANO_POD_GROUP
from rayledger_proto.policy import Policy
from tests.simulation.manifests import cluster_spec, group
from tests.support.analysis_stage import HANGS, IN_PLACE, STARTING
from tests.support.building import GROUP, HEAD, HEAD_RAY, WORKER_RAY, edited
from tests.support.planning import Row, built, check, head_probe, manifest, plan_row, pod, table
from tests.unit.core.planners import test_analysis as analysis
from tests.unit.core.planners import test_job as jobs
from tests.unit.core.planners.test_gcs_volume import HAS_RUN, OUTDATED
from tests.unit.query import test_takeover as takeover

VOLCANO, YUNIKORN, KAI, PLUGINS, NATIVE = (
    {"batch_scheduler": name}
    for name in ("volcano", "yunikorn", "kai-scheduler", "scheduler-plugins", "kubernetes-was")
)
GANG = {"ray.io/gang-scheduling-enabled": "true"}
QUEUE = {"volcano.sh/queue-name": "research"}
APP = {"yunikorn.apache.org/app-id": "app", "yunikorn.apache.org/queue": "root.ml"}
SIZES = {
    f"{HEAD_RAY}/resources/requests": {"cpu": "500m"},
    f"{WORKER_RAY}/resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "nvidia.com/gpu": 4}},
}
IN_GANG = {"scheduling.k8s.io/group-name": "ray-ray-pg"}
AUTOSCALING = {"spec/enableInTreeAutoscaling": True}
SUSPENDED = {"spec/suspend": True}
IDLE = {
    "metadata/annotations": {
        "rayledger.io/idle-timeout": "1h",
        "rayledger.io/idle-suspended": "2026-01-01T10:00:00Z/2026-01-01T11:00:00Z",
    }
}
CREATES, UPDATES = (f"{verb} {VOLCANO_POD_GROUP} from pod-group" for verb in ("create", "update"))
STARTS = ["create Secret from prerequisite", "create pods of headgroup", "create pods of small 0 1"]
WARNS = "event BatchSchedulerMismatch"
OF_JOB = {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "train"}


def cluster(changes=None, labels=None, owner=None):
    """With two workers and its head Service."""
    spec = cluster_spec(group(replicas=2))
    body = manifest("RayCluster", "ray", owner, SIZES | (changes or {}), labels=labels, spec=spec)
    return [body, built("companion", body, kind="Service", name="ray-head-svc")]


def pod_group(changes=None, labels=None, scheduler="volcano"):
    return edited(built("pod-group", cluster(labels=labels)[0], scheduler=scheduler), changes or {})


def running(scheduler="default-scheduler", names=("ray-head", "w0", "w1"), **metadata):
    return [pod(name, changes={"spec/schedulerName": scheduler}, **metadata) for name in names]


def in_volcano(*names):
    return running("volcano", names, annotations=IN_GANG)


def made(given, policy, builder):
    """What the executor builds for the planned actions of that builder."""
    plan, _ = plan_row(Row("", given, [], policy=policy))
    by_uid = {each["metadata"]["uid"]: each for each in given if isinstance(each, dict)}
    found = []
    for action in plan.actions:
        if (recipe := getattr(action, "recipe", None)) and recipe.builder == builder:
            using = by_uid[recipe.using.uid] if recipe.using else {}
            inputs = recipes.BuildInputs(given[0], recipe.params, Policy(**policy), using)
            slots = getattr(action, "pods", ())
            found += [recipes.build_pod(action.group, each, inputs) for each in slots] or [
                recipes.build(builder, inputs)
            ]
    return found


@table(
    Row("the PodGroup comes before any pod", cluster(), [CREATES], policy=VOLCANO),
    Row("the whole gang is made at once", [*cluster(), pod_group()], STARTS, policy=VOLCANO),
    Row(
        "without the CRD the cluster says so, and has no pod",
        cluster(),
        ["event MissingRight"],
        {"Stalled": "True MissingRight"},
        policy=VOLCANO,
        unwatched=(VOLCANO_POD_GROUP,),
    ),
    Row(
        "one that has run still gets its lost head back",
        [*cluster(HAS_RUN), *in_volcano("w0", "w1")],
        ["event MissingRight", *STARTS[:2]],
        policy=VOLCANO,
        unwatched=(VOLCANO_POD_GROUP,),
    ),
    Row(
        "and its lost worker",
        [*cluster(HAS_RUN), *in_volcano("ray-head", "w0")],
        ["event MissingRight", "create pods of small 0"],
        policy=VOLCANO,
        unwatched=(VOLCANO_POD_GROUP,),
    ),
    Row(
        "but is not restarted for an edit",
        [
            *cluster(HAS_RUN | {"spec/upgradeStrategy/type": "Recreate", f"{GROUP}/replicas": 0}),
            edited(in_volcano("ray-head")[0], {"metadata/annotations": IN_GANG | OUTDATED["metadata/annotations"]}),
        ],
        ["event MissingRight"],
        policy=VOLCANO,
        unwatched=(VOLCANO_POD_GROUP,),
    ),
    Row(
        "a larger gang is announced before its new pod",
        [*cluster({f"{GROUP}/replicas": 3}), pod_group(), *in_volcano("ray-head", "w0", "w1")],
        [UPDATES],
        policy=VOLCANO,
    ),
    Row(
        "which a lost head does not wait for",
        [*cluster(HAS_RUN | {f"{GROUP}/replicas": 3}), pod_group(), *in_volcano("w0", "w1")],
        [UPDATES, *STARTS[:2]],
        policy=VOLCANO,
    ),
    Row(
        "a suspended cluster keeps its quota while pods remain",
        [*cluster(SUSPENDED), pod_group(), *in_volcano("ray-head")],
        [],
        policy=VOLCANO,
    ),
    Row("and then gives it up", [*cluster(SUSPENDED), pod_group()], [UPDATES], policy=VOLCANO),
    Row("so does one that was idle", [*cluster(IDLE), pod_group()], [UPDATES], policy=VOLCANO),
    Row("one that starts suspended needs no PodGroup", cluster(SUSPENDED), [], policy=VOLCANO),
    Row(
        "a resumed cluster's pods wait for the PodGroup to grow",
        [*cluster(), pod_group({"spec": {"queue": "default"}})],
        [UPDATES],
        policy=VOLCANO,
    ),
    Row(
        "what the scheduler rewrites is left alone",
        [
            *cluster(),
            pod_group({"spec/queue": "default", "spec/minResources/cpu": "2.5", "metadata/labels": {}}),
            *in_volcano("ray-head", "w0", "w1"),
        ],
        [],
        policy=VOLCANO,
    ),
    Row(
        "a gang that waits follows its label to another queue",
        [*cluster(labels=QUEUE), pod_group({"status/phase": "Pending"}), *in_volcano("ray-head", "w0", "w1")],
        [UPDATES],
        policy=VOLCANO,
    ),
    Row(
        "one that runs does not",
        [*cluster(labels=QUEUE), pod_group({"status/phase": "Running"}), *in_volcano("ray-head", "w0", "w1")],
        [],
        policy=VOLCANO,
    ),
    Row(
        "turning the setting on restarts nothing",
        [*cluster(), *running()],
        [WARNS],
        {"BatchSchedulerMismatch": "True BatchSchedulerMismatch"},
        policy=VOLCANO,
    ),
    Row(
        "labels without a scheduler are built, but not silently",
        cluster(labels=QUEUE),
        [*STARTS, WARNS],
    ),
    Row("another scheduler's labels are reported too", cluster(labels=QUEUE), [*STARTS, WARNS], policy=YUNIKORN),
    Row(
        "a label that says false asks for nothing", cluster(labels={"ray.io/gang-scheduling-enabled": "false"}), STARTS
    ),
    Row(
        "a PodGroup that no pod belongs to is deleted",
        [*cluster(SUSPENDED), pod_group()],
        ["delete podgroup.scheduling.volcano.sh/ray-ray-pg"],
    ),
    Row("scheduler-plugins makes no gang unasked", cluster(), STARTS, policy=PLUGINS),
    Row("asked, it does", cluster(labels=GANG), [f"create {PLUGINS_POD_GROUP} from pod-group"], policy=PLUGINS),
    Row(
        "a topology that Volcano would refuse is named, and nothing is tried",
        cluster(labels={"volcano.sh/network-topology-mode": "strict"}),
        ["event InvalidRayClusterSpec"],
        {"Stalled": "True InvalidRayClusterSpec"},
        policy=VOLCANO,
    ),
    Row(
        "a gang for Kubernetes' own scheduler is not started pod by pod",
        cluster(labels=GANG),
        ["event UnsupportedField"],
        {"Stalled": "True UnsupportedField"},
        policy=NATIVE,
    ),
    Row("other clusters are not affected by that", cluster(), STARTS, policy=NATIVE),
)
def test_clusters(row):
    check(row)


def test_volcano_is_told_the_gang_its_queue_and_its_topology():
    labels = QUEUE | {"ray.io/priority-class-name": "high", "volcano.sh/network-topology-mode": "soft"}
    labels["volcano.sh/network-topology-highest-tier-allowed"] = "2"
    [made_group] = made(cluster({f"{GROUP}/numOfHosts": 2}, labels), VOLCANO, "pod-group")
    assert made_group["metadata"]["name"] == "ray-ray-pg"
    assert made_group["spec"] == {
        "minMember": 5,
        "minResources": {"cpu": "4500m", "nvidia.com/gpu": "16"},
        "queue": "research",
        "priorityClassName": "high",
        "networkTopology": {"mode": "soft", "highestTierAllowed": 2},
    }
    head, worker, _ = made([*cluster(labels=labels), pod_group(labels=labels)], VOLCANO, "pod")
    for each, task in ((head, "headgroup"), (worker, "small")):
        assert each["spec"]["schedulerName"] == "volcano"
        assert each["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == "ray-ray-pg"
        assert each["metadata"]["annotations"]["volcano.sh/task-spec"] == task
        assert each["metadata"]["labels"].items() >= (QUEUE | {"ray.io/priority-class-name": "high"}).items()


@pytest.mark.parametrize("seed", range(25))
def test_a_gang_never_waits_for_a_pod_that_is_not_made(seed):
    pick = random.Random(seed)
    least, autoscaling = pick.randint(0, 3), pick.random() < 0.5
    size = {"minReplicas": least, "replicas": pick.randint(0, 6), "numOfHosts": pick.randint(1, 3)}
    changes = {f"{GROUP}/{key}": value for key, value in size.items()} | (AUTOSCALING if autoscaling else {})
    given = cluster(changes | {f"{GROUP}/suspend": not autoscaling and pick.random() < 0.2})
    [spec] = (each["spec"] for each in made(given, VOLCANO, "pod-group"))
    pods = made([*given, built("pod-group", given[0], scheduler="volcano")], VOLCANO, "pod")
    assert spec["minMember"] <= len(pods) if autoscaling else spec["minMember"] == len(pods)
    assert quantities.parse(spec["minResources"].get("nvidia.com/gpu", 0)) == 4 * (spec["minMember"] - 1)


def test_yunikorn_gets_task_groups_without_the_empty_ones_that_it_would_reject():
    selector = {f"{HEAD}/template/spec/nodeSelector": {"pool": "cpu"}}
    head, worker, _ = made(cluster(selector, GANG | APP), YUNIKORN, "pod")
    assert json.loads(worker["metadata"]["annotations"]["yunikorn.apache.org/task-groups"]) == [
        {"name": "headgroup", "minMember": 1, "minResource": {"cpu": "500m"}, "nodeSelector": {"pool": "cpu"}},
        {"name": "small", "minMember": 2, "minResource": {"cpu": "1", "nvidia.com/gpu": "4"}},
    ]
    assert worker["metadata"]["annotations"]["yunikorn.apache.org/task-group-name"] == "small"
    assert head["metadata"]["labels"].items() >= {"applicationId": "app", "queue": "root.ml"}.items()
    head, *_ = made(cluster(AUTOSCALING, GANG), YUNIKORN, "pod")
    groups = json.loads(head["metadata"]["annotations"]["yunikorn.apache.org/task-groups"])
    assert [each["name"] for each in groups] == ["headgroup"]
    assert head["metadata"]["labels"]["applicationId"] == "ray"


def test_a_users_task_groups_win():
    own = {"metadata/annotations": {"yunikorn.apache.org/task-groups": "[]"}}
    head, *_ = made(cluster(own, GANG), YUNIKORN, "pod")
    assert head["metadata"]["annotations"]["yunikorn.apache.org/task-groups"] == "[]"


@pytest.mark.parametrize(
    ("owner", "application"),
    [
        (manifest("RayService", "chat", spec={}), "ray"),
        (jobs.job("Initializing"), "app"),
        (jobs.job("Initializing", {"status/failed": 1}), "ray"),
    ],
)
def test_the_clusters_of_an_upgrade_or_a_retry_are_applications_of_their_own(owner, application):
    head, *_ = made([*cluster(None, GANG | APP, owner["metadata"]["uid"]), owner], YUNIKORN, "pod")
    assert head["metadata"]["labels"]["applicationId"] == application


def test_kai_and_scheduler_plugins_get_their_labels():
    head, *_ = made(cluster(labels={"kai.scheduler/queue": "team-a"}), KAI, "pod")
    assert (head["spec"]["schedulerName"], head["metadata"]["labels"]["kai.scheduler/queue"]) == (
        "kai-scheduler",
        "team-a",
    )
    head, *_ = made([*cluster(labels=GANG), pod_group(scheduler="scheduler-plugins")], PLUGINS, "pod")
    assert head["spec"]["schedulerName"] == "scheduler-plugins-scheduler"
    assert head["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == "ray"


@pytest.mark.parametrize(
    ("given", "policy", "scheduler"),
    [
        ([*cluster(), *running(names=("ray-head", "w0"))], VOLCANO, None),
        ([*cluster(), pod_group(), *in_volcano("ray-head", "w0")], {}, "volcano"),
        ([*cluster(), pod_group(), *in_volcano("w0", "w1")], KAI, "volcano"),
        ([*cluster(), *running("yunikorn", ("ray-head", "w0"))], {}, None),
    ],
    ids=["turned on", "adopted without the setting", "changed", "named by a webhook"],
)
def test_a_replacement_joins_the_pods_that_run(given, policy, scheduler):
    [replacement] = made(given, policy, "pod")
    assert replacement["spec"].get("schedulerName") == scheduler


def job_cluster(changes=None):
    return cluster({"status/state": "ready"} | (changes or {}), OF_JOB, jobs.OWNER)


def job_group(**params):
    return built("pod-group", jobs.job(), job_cluster()[0], scheduler="volcano", **params)


@pytest.mark.parametrize(
    ("job", "clusters", "members", "cpu"),
    [
        (jobs.job("Initializing"), job_cluster(), 3, "3"),
        (jobs.job("Initializing", jobs.HTTP), job_cluster(), 3, "2500m"),
        (jobs.job("Complete"), job_cluster(), 3, "2500m"),
        (jobs.job("Complete"), job_cluster({f"{GROUP}/suspend": True}), 1, "500m"),
        (jobs.job("Complete"), [], 0, None),
        (jobs.job("Suspended", jobs.SUSPEND), [], 0, None),
        (jobs.job("Retrying"), [], 0, None),
    ],
)
def test_a_jobs_pod_group_follows_its_cluster_and_reserves_room_for_the_submitter(job, clusters, members, cpu):
    [group] = made([job, *clusters, edited(job_group(), {"spec/minMember": 9})], VOLCANO, "pod-group")
    assert group["metadata"]["name"] == "ray-train-pg"
    assert (group["spec"]["minMember"], group["spec"]["minResources"].get("cpu")) == (members, cpu)


def in_job(*more):
    return [*job_cluster({"status": {}}), jobs.job("Initializing"), *more]


REFUSED = {"jobDeploymentStatus": "ValidationFailed"}
BEGINS = {"jobDeploymentStatus": "Initializing"}


@table(
    Row("a job's cluster waits for the job's PodGroup", in_job(), [], policy=VOLCANO),
    Row("also after a retry has emptied it", in_job(job_group(empty=True)), [], policy=VOLCANO),
    Row("and makes none of its own", in_job(job_group()), STARTS, policy=VOLCANO),
    Row("KAI cannot take a submitter", [jobs.job()], ["event InvalidRayJobSpec"], REFUSED, policy=KAI),
    Row("but takes the other modes", [jobs.job("", jobs.HTTP)], [], BEGINS, policy=KAI),
    Row(
        "a borrowed cluster cannot be the job's gang",
        [jobs.job("", jobs.SELECTED, labels=QUEUE)],
        ["event InvalidRayJobSpec"],
        REFUSED,
        policy=VOLCANO,
    ),
    Row("a job that asks for none may borrow one", [jobs.job("", jobs.SELECTED)], [], BEGINS, policy=VOLCANO),
)
def test_jobs(row):
    check(row)


ADMITTED = {"spec/rayClusterSpec/headGroupSpec/template/metadata/labels": {"kueue.x-k8s.io/podset": "head"}}


@pytest.mark.parametrize(
    ("phase", "changes", "evicted"),
    [
        pytest.param("Initializing", ADMITTED, True, id="Kueue has admitted the job, and taken its cluster"),
        pytest.param("Initializing", {}, False, id="Kueue manages only the cluster, which starts suspended"),
        pytest.param("Running", {}, True, id="and later evicts it"),
        pytest.param("Initializing", ADMITTED | {"spec/rayClusterSpec/suspend": True}, False, id="its spec says so"),
    ],
)
def test_a_job_gives_up_a_suspended_cluster_only_if_the_next_would_not_start_suspended(phase, changes, evicted):
    job = jobs.job(phase, jobs.SHUTDOWN | changes, labels={"kueue.x-k8s.io/queue-name": "research"})
    check(Row("", [job, jobs.cluster(SUSPENDED)], [], {jobs.PHASE: "Suspending" if evicted else phase}))


@pytest.mark.parametrize(
    ("policy", "head", "scheduler", "annotations"),
    [
        (VOLCANO, {"scheduling.k8s.io/group-name": "ray-train-pg"}, "volcano", {"volcano.sh/task-spec"}),
        (YUNIKORN, {"yunikorn.apache.org/task-groups": "[]"}, "yunikorn", {"yunikorn.apache.org/task-group-name"}),
        (PLUGINS, {}, "scheduler-plugins-scheduler", set()),
    ],
)
def test_the_submitter_goes_to_the_clusters_scheduler(policy, head, scheduler, annotations):
    job = jobs.job("Running", annotations=jobs.attempt())
    pods = running(scheduler, ["ray-head"], annotations=head)
    [submitter] = made([job, *job_cluster(), *pods, head_probe("ray"), jobs.ray_says()], policy, "submitter")
    template = submitter["spec"]["template"]
    assert template["spec"]["schedulerName"] == scheduler
    assert {
        key for key, value in template["metadata"].get("annotations", {}).items() if value == "submittergroup"
    } == annotations


def test_yunikorn_reserves_room_for_the_submitter_with_the_cluster():
    [made_cluster] = made([jobs.job("Initializing", labels=GANG)], YUNIKORN, "job-cluster")
    groups = json.loads(made_cluster["metadata"]["annotations"]["yunikorn.apache.org/task-groups"])
    assert groups[-1] == {"name": "submittergroup", "minMember": 1, "minResource": {"cpu": "500m", "memory": "200Mi"}}


def test_plan_warns_of_a_setting_that_was_forgotten():
    objects = [*cluster(), pod_group(), *in_volcano("ray-head", "w0", "w1")]
    for each in objects:
        each["metadata"]["resourceVersion"] = "1"
        for owner in each["metadata"].get("ownerReferences", ()):
            owner["controller"] = True
    [warning] = takeover.texts(takeover.plan(objects), "warning")
    assert "set it to volcano" in warning


def test_the_redis_clean_up_does_not_wait_at_a_gate_that_kueue_would_never_lift():
    gates = [{"name": "kueue.x-k8s.io/elastic-job"}, {"name": "example.com/own"}]
    changes = {f"{HEAD}/template/spec/schedulingGates": gates, "spec/gcsFaultToleranceOptions/redisAddress": "redis"}
    job = built("redis-cleanup", cluster(changes)[0])
    assert job["spec"]["template"]["spec"]["schedulingGates"] == gates[1:]


def test_a_release_whose_worker_waits_in_a_queue_has_its_whole_time_afterwards():
    def worker(scheduled, **spec):
        said = {"type": "PodScheduled", "status": scheduled, "lastTransitionTime": format_time(stage.now)}
        changes = {f"spec/{key}": value for key, value in spec.items()} | {"status/conditions": [said]}
        stage.publish(pod("w9", "old", "pending", changes=changes))

    stage = analysis.released(IN_PLACE, rate=1)
    stage.side.without_replica = HANGS
    stage.ray(STARTING)
    worker("False", schedulerName="kai-scheduler")
    assert stage.run(700).verdict == "waiting"
    worker("True", schedulerName="kai-scheduler", nodeName="node")
    assert stage.run(580).verdict == "waiting"
    assert stage.run(40).verdict == "ProgressDeadlineExceeded"


def test_check_names_the_setting_and_what_it_could_not_start():
    found = [each for each in lint.check(jobs.job(labels={"kai.scheduler/queue": "a"})) if each.level != "warning"]
    assert [(each.level, each.field) for each in found] == [
        ("note", "metadata.labels[kai.scheduler/queue]"),
        ("error", "spec.submissionMode"),
    ]
    assert found[0].message.endswith("--batch-scheduler kai-scheduler")
