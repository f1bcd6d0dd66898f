"""Single scenarios on the stand-ins, each with only the fault that it names."""

from rayledger_runtime.kube import Reply
from tests.simulation.manifests import cluster_spec, group, ray_cluster, ray_job, ray_service
from tests.simulation.model.api_server import label, name_of
from tests.support.kube import condition


def begin(world, *objects, seconds=25):
    for obj in objects:
        world.api.create(obj)
    return world.run(seconds)


def names(world, kind):
    return set(map(name_of, world.api.all(kind)))


def pods(world, role):
    return [pod for pod in world.api.all("Pod") if label(pod, "node-type") == role]


def workers(world):
    return set(map(name_of, pods(world, "worker")))


def job_status(world, name="job"):
    return world.api.get("RayJob", name).get("status", {})


def upgrade(world, **config):
    world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": config or {"rayVersion": "2.60.0"}}})
    world.run(100)


def multi_host():
    return ray_cluster(group(replicas=2, numOfHosts=2))


def test_a_rolling_update_to_a_template_that_dies_stops_at_its_budget(world):
    cluster = ray_cluster(group(replicas=4))
    cluster["metadata"]["annotations"] = {"rayledger.io/rolling-update": "1"}
    old = workers(begin(world, cluster))
    world.kubelet.holds_back = lambda pod: "Failed"
    world.api.patch("RayCluster", "ray", {"spec": {"workerGroupSpecs": [group(replicas=4, version="bad")]}})
    assert len(old & workers(world.run(40))) == 3


def test_another_operators_multi_host_pods_are_kept_though_they_name_no_replica(world):
    old = workers(begin(world, multi_host()))
    keys = ("worker-group-replica-name", "worker-group-replica-index", "replica-host-index")
    for pod in pods(world, "worker"):
        world.api.edit(pod, metadata={"annotations": None, "labels": {f"ray.io/{key}": None for key in keys}})
    assert workers(world.run(15)) == old


def test_services_that_have_lost_their_owner_cause_no_loop(world):
    for service in begin(world, multi_host()).api.all("Service"):
        world.api.edit(service, metadata={"ownerReferences": None})
    events = len(world.run(3).nats.ledger)
    assert len(world.run(10).nats.ledger) == events


def test_a_cluster_with_invalid_metadata_is_still_healed(world):
    [old] = pods(begin(world, ray_cluster()), "head")
    world.api.patch("RayCluster", "ray", {"metadata": {"annotations": {"rayledger.io/rolling-update": "true"}}})
    world.run(2).api.remove(old, force=True)
    assert len(pods(world.run(5), "head")) == 1
    assert condition(world.api.get("RayCluster", "ray"), "Stalled")


def test_an_owner_leaves_its_paused_cluster_alone(world):
    [paused] = names(begin(world, ray_service()), "RayCluster")
    world.api.patch("RayCluster", paused, {"metadata": {"annotations": {"rayledger.io/paused": "true"}}})
    upgrade(world)
    assert paused in names(world, "RayCluster")
    assert condition(world.api.get("RayService", "ray"), "Reconciling")["reason"] == "Paused"


def test_a_renamed_serve_service_takes_the_old_ones_place(world):
    begin(world, ray_service())
    world.api.patch("RayService", "ray", {"spec": {"serveService": {"metadata": {"name": "front"}}}})
    upgrade(world.run(5))
    assert len(names(world, "RayCluster")) == 1
    assert {"front", "ray-serve-svc"} & names(world, "Service") == {"front"}


def test_a_headless_service_that_must_become_a_node_port_is_made_anew(world):
    upgrade(begin(world, ray_service()), headGroupSpec={"serviceType": "NodePort"})
    spec = world.api.get("Service", "ray-head-svc")["spec"]
    assert spec["type"] == "NodePort"
    assert spec["clusterIP"] != "None"


def test_names_that_look_like_secrets_stop_nothing(world):
    name = "sk-learn-train-2026-12-25"
    begin(world, ray_service(group("auth")), ray_job(name, submissionMode="HTTPMode"))
    assert "ray-serve-svc" in names(world, "Service")
    assert job_status(world, name)["jobDeploymentStatus"] == "Complete"


def test_a_sidecars_head_is_never_replaced_even_if_its_cluster_was_never_ready(world):
    world.kubelet.holds_back = lambda pod: "Pending" if label(pod, "node-type") == "worker" else None
    strategy = {"deletionRules": [{"policy": "DeleteNone", "condition": {"jobDeploymentStatus": "Failed"}}]}
    spec = {"submissionMode": "SidecarMode", "rayClusterSpec": cluster_spec(group()), "deletionStrategy": strategy}
    [head] = pods(begin(world, ray_job(seconds=100, **spec)), "head")
    world.api.remove(head)
    assert pods(world.run(20), "head") == []
    assert job_status(world)["reason"] == "AppFailed"
    assert job_status(world)["message"].startswith("HeadLost: the head is gone")


def test_a_sidecar_that_never_starts_meets_the_pre_running_deadline(world):
    world.kubelet.holds_back = lambda pod: "Pending"
    begin(world, ray_job(submissionMode="SidecarMode", preRunningDeadlineSeconds=20))
    assert job_status(world)["reason"] == "PreRunningDeadlineExceeded"


def test_a_submitters_exit_counts_for_more_than_an_old_404(world):
    world.api.create(ray_job(backoffLimit=1))
    while not names(world, "Job"):
        world.run(0.1)
    world.inject("slow heads", 100)
    assert job_status(world.run(15))["jobDeploymentStatus"] == "Complete"


def test_a_copy_of_a_job_inherits_nothing_from_its_annotations(world):
    shared = {"clusterSelector": {"ray.io/cluster": "ray"}}
    begin(world, ray_cluster(), ray_job(**shared))
    again = ray_job("again", **shared)
    again["metadata"]["annotations"] = world.api.get("RayJob", "job")["metadata"]["annotations"]
    assert "again" in names(begin(world, again), "Job")


def test_an_edit_too_large_to_publish_does_not_end_a_job(world):
    world.api.create(ray_job(submissionMode="HTTPMode"))
    while job_status(world).get("jobStatus") != "RUNNING":
        world.run(1)
    world.api.patch("RayJob", "job", {"spec": {"metadata": {"note": "x " * 560_000}}})
    assert job_status(world.run(12))["jobDeploymentStatus"] == "Complete"
    assert world.invariants.writes["POST Ray"] == 1


def test_one_too_deeply_nested_object_does_not_make_a_list_unreadable():
    bottomless = b'{"a":' * 5000 + b'"]}\\""' + b"}" * 5000
    items = Reply(200, b'{"items":[' + bottomless + b',{"name":"[{"}]}').checked()["items"]
    assert items[1] == {"name": "[{"}
