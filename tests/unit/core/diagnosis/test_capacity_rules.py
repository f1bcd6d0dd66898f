"""Accelerators that Ray finds for itself, and nodes that are on their way."""

import pytest

from rayledger_core.lint import check
from rayledger_core.ray.capacity import capacity_of
from rayledger_core.ray.model import GroupSpec
from rayledger_proto.inspections import Bundles, ClusterInspected, NodeHolder, PlacementGroup
from rayledger_proto.probes import Demand
from tests.support.manifests import ray_cluster
from tests.support.scenes import WORKER_IP, World, app


def limit(name, amount="1"):
    return lambda pod: pod["containers"][0].setdefault("resources", {}).setdefault("limits", {}).update({name: amount})


def container(**fields):
    return lambda pod: pod["containers"][0].update(fields)


def starting(edit, resources, **cluster_spec):
    """A replica that asks for those resources has not started after 30 s."""
    world = World().serve(**cluster_spec)
    world.change("chat-a", lambda cluster: edit(cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]))
    world.probe(hello=app(target=2, deployment="UPSCALING", resources=resources))
    world.wait(30)
    return world


def kinds(world):
    return [each.kind for each in world.open]


@pytest.mark.parametrize(
    ("edit", "resources"),
    [
        (limit("habana.ai/gaudi"), {"HPU": 1}),
        (limit("huawei.com/Ascend910"), {"NPU": 1}),
        (limit("huawei.com/Ascend310P", "2"), {"NPU": 2}),
        (limit("aws.amazon.com/neuron"), {"neuron_cores": 2}),
        (limit("aws.amazon.com/neurondevice"), {"neuron_cores": 2}),
        (limit("gpu.intel.com/i915"), {"GPU": 1}),
        (limit("nvidia.com/gpu.shared"), {"GPU": 1}),
        (limit("nvidia.com/mig-1g.10gb.me"), {"GPU": 1}),
        (limit("amd.com/gpu"), {"GPU": 1}),
        (limit("cambricon.com/mlu370"), {"MLU": 1}),
        (limit("rebellions.ai/ATOM"), {"RBLN": 1}),
        (limit("furiosa.ai/rngd"), {"FURIOSA": 1}),
        (limit("aliyun.com/gpu-mem", "8"), {"GPU": 1}),
        (limit("example.com/next-year"), {"XPU": 1}),
        (limit("google.com/tpu", "4"), {"TPU": 4, "slice-0": 1}),
        (container(securityContext={"privileged": True}), {"NPU": 8}),
        (container(resources={"claims": [{"name": "device"}]}), {"HPU": 1}),
        (container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]), {"GPU": 1}),
        (container(env=[{"name": "RAY_OVERRIDE_RESOURCES", "value": "masked"}]), {"license": 1}),
        (lambda pod: pod.update(runtimeClassName="nvidia"), {"GPU": 1}),
        (lambda pod: pod.update(volumes=[{"name": "d", "hostPath": {"path": "/dev/davinci0"}}]), {"NPU": 1}),
    ],
)
def test_what_ray_may_find_is_not_called_missing(edit, resources):
    assert kinds(starting(edit, resources)) == []


@pytest.mark.parametrize(
    ("edit", "resources", "said"),
    [
        (limit("cpu"), {"HPU": 1}, "no pod has any HPU"),
        (limit("habana.ai/gaudi", "0"), {"HPU": 1}, "no pod has any HPU"),
        (limit("habana.ai/gaudi"), {"HPU": 2}, "the largest pod has 1 HPU"),
        (limit("habana.ai/gaudi"), {"GPU": 1}, "no pod has any GPU"),
        (limit("nvidia.com/gpu"), {"GPU": 2}, "the largest pod has 1 GPU"),
        (limit("nvidia.com/gpu"), {"TPU": 1}, "no pod has any TPU"),
        (limit("hugepages-2Mi"), {"GPU": 1}, "no pod has any GPU"),
        (limit("example.com/next-year"), {"license": 1}, "no pod has any license"),
    ],
)
def test_what_ray_cannot_find_is(edit, resources, said):
    (incident,) = starting(edit, resources).open
    assert (incident.kind, said in incident.summary) == ("InfeasibleDemand", True)


def test_a_declared_amount_stands():
    group = {"rayStartParams": {"num-gpus": "0"}, "template": {"spec": {"containers": [{"name": "ray"}]}}}
    limit("nvidia.com/gpu.shared")(group["template"]["spec"])
    assert capacity_of(GroupSpec(group)).has("GPU") == 0


@pytest.mark.parametrize(("device", "found"), [("gpu.intel.com/i915", False), ("habana.ai/gaudi", True)])
def test_check_counts_in_the_same_way(device, found):
    spec = {"entrypoint": "python a.py", "entrypointNumGpus": 1, "rayClusterSpec": ray_cluster()["spec"]}
    job = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "train"}, "spec": spec}
    limit(device)(job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"])
    assert ("replica-fits-no-pod" in [finding.code for finding in check(job)]) == found


def test_the_autoscaler_is_not_called_stuck_for_what_only_a_running_pod_would_find():
    world = starting(limit("habana.ai/gaudi"), {}, enableInTreeAutoscaling=True)
    world.change("chat-a", lambda cluster: cluster["spec"]["workerGroupSpecs"][0].update(maxReplicas=5))
    world.probe(hello=app(), extra={"demands": [Demand(resources={"HPU": 1}, count=1)]})
    world.wait(200)
    (incident,) = world.open
    assert incident.kind == "AutoscalerStalled"
    assert "rayStartParams" in incident.remedy


def pending(world, name, *reasons, group="small", spec=None, **status):
    labels = {"ray.io/cluster": "chat-a", "ray.io/node-type": "worker", "ray.io/group": group}
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": world.stamp}
    status = {"phase": "Pending", "conditions": [refused]} | status
    world.add("Pod", name, "chat-a", labels, spec={"containers": [{"name": "ray"}]} | (spec or {}), status=status)
    for reason in reasons:
        world.add("Event", f"{name}-{reason}", name, reason=reason, lastTimestamp=world.stamp)


@pytest.mark.parametrize(
    ("reasons", "fields"),
    [
        (["TriggeredScaleUp"], {}),
        (["Nominated"], {}),
        (["ProvisionNode"], {}),
        ([], {"nominatedNodeName": "node-9"}),
        ([], {"spec": {"schedulerName": "fargate-scheduler"}, "conditions": []}),
    ],
)
def test_a_node_that_is_on_its_way_gets_ten_minutes(reasons, fields):
    world = World().serve()
    pending(world, "new", *reasons, **fields)
    world.wait(590)
    assert kinds(world) == []
    world.wait(20)
    assert kinds(world) == ["PodUnschedulable"]


@pytest.mark.parametrize("reason", ["NotTriggerScaleUp", "ProvisionNodeFailed", "FailedScheduling"])
def test_other_events_earn_no_time(reason):
    world = World().serve()
    pending(world, "new", reason)
    world.wait(30)
    assert kinds(world) == ["PodUnschedulable"]


@pytest.mark.parametrize(
    ("group", "reasons", "expected"),
    [("small", [], False), ("large", [], True), ("small", ["NotTriggerScaleUp"], True)],
)
def test_a_scale_up_covers_the_pods_of_its_group_that_got_no_event(group, reasons, expected):
    world = World().serve()
    pending(world, "first", "Nominated")
    pending(world, "second", *reasons, group=group)
    world.wait(120)
    assert ("PodUnschedulable" in kinds(world)) == expected


def test_a_scale_up_that_is_over_covers_no_later_pod():
    world = World().serve()
    world.add("Event", "old", "chat-a-worker", reason="Nominated", lastTimestamp=world.stamp)
    world.wait(300)
    pending(world, "new")
    world.wait(30)
    assert kinds(world) == ["PodUnschedulable"]


def inspected(world, **found):
    refs = {"cluster": world.ref("chat-a"), "head": world.ref("chat-a-head")}
    world.publish(ClusterInspected(owner_uid="chat", restarts=0, **refs, **found))


def with_gpu_workers(**cluster_spec):
    """It has one worker with one GPU, and at most three."""
    world = World().serve(**cluster_spec)
    sizes = {"rayStartParams": {"num-gpus": "1"}, "minReplicas": 0, "maxReplicas": 3}
    world.change("chat-a", lambda cluster: cluster["spec"]["workerGroupSpecs"][0].update(sizes))
    return world


@pytest.mark.parametrize(
    ("autoscaling", "bundles", "kind", "said"),
    [
        (True, 4, "InfeasibleDemand", "4 GPU at once (4 bundles of 1 GPU, PACK), but the cluster can have 3 GPU at"),
        (False, 2, "InfeasibleDemand", "set enableInTreeAutoscaling: true"),
        (True, 2, "AutoscalerStalled", "stays at 1 of at most 3"),
    ],
)
def test_a_placement_group_is_held_against_all_that_the_cluster_can_have(autoscaling, bundles, kind, said):
    world = with_gpu_workers(enableInTreeAutoscaling=autoscaling)
    world.probe(hello=app(), extra={"demands": [Demand(resources={"GPU": 1}, count=bundles, bundles=True)]})
    asked = [Bundles(resources={"GPU": 1}, count=bundles)]
    inspected(world, placement_groups=[PlacementGroup(id="1", state="PENDING", strategy="PACK", bundles=asked)])
    world.wait(130)
    (incident,) = world.open
    assert (incident.kind, said in f"{incident.summary} {incident.remedy}") == (kind, True)


def test_a_head_without_cpus_is_named_with_its_start_parameter():
    world = World().serve(workerGroupSpecs=[])
    world.delete("chat-a-worker")
    world.change("chat-a", lambda cluster: cluster["spec"]["headGroupSpec"].update(rayStartParams={"num-cpus": "0"}))
    world.probe(hello=app(), extra={"demands": [Demand(resources={"CPU": 1}, count=1)]})
    world.wait(20)
    told = [claim.text for each in world.open for claim in each.cause]
    assert "The head has 0 CPU (num-cpus in rayStartParams), and there is no worker group." in told


@pytest.mark.parametrize(("reserved", "severity"), [(False, "info"), (True, "warning")])
def test_tasks_in_a_full_cluster_are_a_queue_unless_nothing_is_left_for_them(reserved, severity):
    world = with_gpu_workers()
    world.probe(hello=app(), extra={"demands": [Demand(resources={"GPU": 1}, count=9)]})
    placed = PlacementGroup(id="1", state="CREATED", bundles=[Bundles(resources={"GPU": 1}, count=1)])
    inspected(world, placement_groups=[placed] * reserved)
    world.wait(130)
    assert [(each.kind, each.severity) for each in world.open] == [("InfeasibleDemand", severity)]


@pytest.mark.parametrize(
    ("held", "said"),
    [
        ({"object_bytes": 20_000_000, "object_references": ["DRIVER LOCAL_REFERENCE"]}, "19.1 MiB of objects"),
        ({"actors": ["Cache"]}, "actor Cache"),
        ({"placement_groups": ["gang"]}, "placement group gang"),
        ({"actors": ["ServeReplica:hello:reply"]}, None),
        ({"tasks": ["train"], "object_bytes": 5}, None),
    ],
)
def test_what_keeps_an_idle_worker(held, said):
    world = with_gpu_workers(enableInTreeAutoscaling=True)
    inspected(world, node_holders=[NodeHolder(node_id="1", ip=WORKER_IP, **held)])
    world.wait(80)
    assert not world.open
    world.wait(20)
    assert [(each.kind, said in each.summary) for each in world.open] == [("ScaleDownBlocked", True)] * bool(said)
