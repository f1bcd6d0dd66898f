"""The faults that the simulation found. A seed plays out otherwise once the code changes, so each is a scenario too."""

import pytest

from rayledger_proto.decisions import Acted, Decided, TermBegan
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import IncidentChanged
from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service, with_secret
from tests.simulation.model.api_server import holds, label, leaving, name_of
from tests.simulation.trial import replay, try_seed

ONCE_FAILED = (522, 680, 724, 766, 914, 4694, 6802, 7205, 9557, 10203, 12463, 17287, 19484)


def is_head(obj):
    return obj["kind"] == "Pod" and label(obj, "node-type") == "head"


@pytest.mark.parametrize("seed", ONCE_FAILED)
def test_a_seed_that_once_failed(seed):
    assert try_seed(seed).faults


def test_a_head_whose_creation_lands_after_its_retry_is_removed(world):
    world.delay_creation(is_head, 6)
    world.api.create(ray_cluster())
    [first] = world.run(5).api.all("Pod")
    world.run(30)
    assert world.invariants.created["Pod"] == 2
    assert list(map(name_of, world.api.all("Pod"))) == [name_of(first)]
    assert holds(world.api.get("RayCluster", "ray"), "Ready")


def test_a_late_removal_of_a_spare_head_spares_one_that_has_since_become_the_only_one(world):
    world.api.create(ray_cluster())
    [first] = world.run(8).api.all("Pod")
    delays = [5]
    world.delay_of = lambda method, _body: delays.pop() if method == "DELETE" and delays else 0
    second = world.api.create(
        first | {"metadata": first["metadata"] | {"name": "spare"}, "status": {"phase": "Pending"}}
    )
    world.run(0.2).api.remove(first, force=True)
    assert not delays
    assert list(map(name_of, world.run(30).api.all("Pod"))) == [name_of(second)]


def test_the_removal_of_a_spare_head_is_not_blamed_for_an_outage(world):
    world.api.create(ray_service())
    [head] = world.run(30).api.all("Pod")
    world.api.create(head | {"metadata": head["metadata"] | {"name": "spare"}})
    assert [name_of(pod) for pod in world.run(1).api.all("Pod") if not leaving(pod)] == [name_of(head)]
    world.kubelet.crash(head, 137, "OOMKilled")
    said = (each.event.data for each in world.run(30).nats.ledger)
    incidents = (each.incident for each in said if isinstance(each, IncidentChanged))
    summaries = {each.summary for each in incidents if each.kind == "HeadStateLost"}
    assert summaries == {'The head was OOMKilled, taking app "a" along.'}


def test_a_second_head_that_someone_else_made_is_reported_and_left(world):
    world.api.create(ray_cluster())
    [head] = world.run(8).api.all("Pod")
    world.api.create(head | {"metadata": head["metadata"] | {"name": "copy", "annotations": {}}})
    assert len(world.run(10).api.all("Pod")) == 2
    assert holds(world.api.get("RayCluster", "ray"), "Stalled")


@pytest.mark.parametrize("node_type", ["head", "worker"])
def test_a_pod_built_from_an_outdated_kept_spec_is_replaced_once_the_spec_is_valid(world, node_type):
    world.api.create(with_secret(ray_cluster(group(), upgradeStrategy={"type": "Recreate"})))
    outdated = world.run(20).api.get("Secret", "ray-kept-spec")["data"]
    edited = with_secret(ray_cluster(group(version="2.61.1"), version="2.61.1"))["spec"]
    world.api.patch("RayCluster", "ray", {"spec": edited})
    # As if every update of the Secret had failed.
    world.run(20).api.patch("Secret", "ray-kept-spec", {"data": outdated})
    world.api.patch("RayCluster", "ray", {"spec": {"workerGroupSpecs": "none"}})
    before = world.run(5).invariants.created["Pod"]
    world.api.remove(next(pod for pod in world.api.all("Pod") if label(pod, "node-type") == node_type))
    assert world.run(30).invariants.created["Pod"] == before + 1

    world.api.patch("RayCluster", "ray", {"spec": edited})
    assert [pod["spec"]["containers"][0]["image"] for pod in world.run(30).api.all("Pod")] == ["ray:2.61.1"] * 2


def test_a_sidecars_head_whose_creation_lands_after_its_retry_does_not_run_the_job_again(world):
    world.delay_creation(is_head, 2)
    world.api.create(ray_job(submissionMode="SidecarMode"))
    assert world.run(30).api.get("RayJob", "job")["status"]["jobDeploymentStatus"] == "Complete"
    assert world.invariants.created["Pod"] == 1


def suspend(world, suspended):
    world.api.patch("RayJob", "job", {"spec": {"suspend": suspended}})


def test_a_cluster_whose_creation_lands_after_its_job_was_suspended_is_removed(world):
    world.delay_creation(lambda obj: obj["kind"] == "RayCluster", 8)
    world.api.create(ray_job(shutdownAfterJobFinishes=True))
    suspend(world.run(1), True)
    assert world.run(20).api.all("RayCluster") == []
    assert world.invariants.created["RayCluster"] == 1


@pytest.mark.parametrize("unseen_for", [0, 40])
def test_a_submitter_whose_creation_lands_after_its_attempt_does_not_hold_up_the_next(world, unseen_for):
    world.delay_creation(lambda obj: obj["kind"] == "Job", 20)
    world.api.create(ray_job(shutdownAfterJobFinishes=True))
    while not world.api.get("Service", "job-head-svc"):
        world.run(0.1)
    suspend(world.run(0.5), True)
    world.inject("stale Job", unseen_for)
    suspend(world.run(25), False)
    assert world.run(60).api.get("RayJob", "job")["status"]["jobDeploymentStatus"] == "Complete"


def test_the_status_does_not_give_out_another_clusters_service(world):
    world.api.create(ray_cluster())
    second = ray_cluster(name="second")
    second["spec"]["headGroupSpec"]["headService"] = {"metadata": {"name": "ray-head-svc"}}
    world.run(10).api.create(second)
    heads = [each["status"]["head"] for each in world.run(10).api.all("RayCluster")]
    assert [each.get("serviceName") for each in heads] == ["ray-head-svc", None]


def test_a_sidecar_that_has_done_its_work_is_no_trouble(world):
    world.api.create(ray_job(submissionMode="SidecarMode"))
    assert world.run(40).api.get("RayJob", "job")["status"]["jobDeploymentStatus"] == "Complete"
    [head] = world.api.all("Pod")
    # A real kubelet counts a pod with an ended container as unready.
    world.api.edit(head, status={"conditions": [{"type": "Ready", "status": "False"}]})
    [cluster] = world.run(2).api.all("RayCluster")
    assert not holds(cluster, "Ready")
    assert "exited with 0" not in str([cluster["status"], world.api.all("Event")])


def test_one_unanswered_create_after_a_stale_one_is_no_refusal(world):
    world.api.create(ray_cluster())
    world.run(20).inject("stale RayCluster", 1)
    world.api.patch("RayCluster", "ray", {"metadata": {"labels": {"unseen": "yet"}}})
    world.delay_creation(lambda obj: obj["kind"] == "Service", 0.5)
    world.api.remove(world.api.get("Service", "ray-head-svc"))
    said = [each.event.data for each in world.run(20).nats.ledger]
    assert {"stale", "unknown"} <= {each.outcome for each in said if isinstance(each, Acted)}
    assert [each.incident.kind for each in said if isinstance(each, IncidentChanged)] == []


@pytest.mark.parametrize("lost", [TermBegan, Decided])
def test_an_event_of_its_own_that_nats_acknowledged_and_forgot_does_not_stop_the_reconciler(world, lost):
    world.nats.forgets = lambda data: isinstance(data, lost)
    world.api.create(ray_cluster())
    assert holds(world.run(30).api.get("RayCluster", "ray"), "Ready")
    assert world.nats.losses == 1


def test_a_decision_that_is_stored_twice_replays_once(world):
    world.api.create(ray_cluster())
    once = replay(world.run(10)).decisions
    ledger = world.nats.ledger
    last = max(index for index, each in enumerate(ledger) if each.event.type.endswith("decision.v1"))
    position = ledger[-1].position
    ledger.append(Stored(position._replace(sequence=position.sequence + 1), ledger[last].event))
    assert replay(world).decisions == once


def test_a_new_leader_does_not_wait_to_see_a_write_whose_object_is_gone(world):
    world.api.create(ray_cluster())
    world.run(10).api.remove(world.api.get("Service", "ray-head-svc"))
    world.run(1).crash("reconciler", seconds=1)
    world.api.remove(world.api.get("Service", "ray-head-svc"))
    assert world.run(5).api.get("Service", "ray-head-svc")


def test_a_job_that_is_suspended_before_it_is_given_a_head_waits_for_that_head_to_go(world):
    """Neither a sidecar nor a person waits for the attempt to be recorded."""
    world.api.create(ray_job(submissionMode="InteractiveMode", shutdownAfterJobFinishes=True))
    while not (heads := list(filter(is_head, world.api.all("Pod")))):
        world.run(0.001)
    suspend(world, True)
    world.api.patch("Pod", name_of(heads[0]), {"metadata": {"finalizers": ["example.com/slow"]}})

    def state():
        return world.api.get("RayJob", "job")["status"]["jobDeploymentStatus"]

    assert not world.run(10).api.all("RayCluster")
    assert state() == "Suspending"
    world.api.patch("Pod", name_of(heads[0]), {"metadata": {"finalizers": None}})
    world.run(5)
    assert state() == "Suspended"
