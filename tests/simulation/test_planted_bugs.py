"""Each test plants a bug in the production code, and shows that the simulation names it, and nothing else first."""

import itertools

import pytest

from rayledger_core.planners import status_writer
from rayledger_core.planners.cluster import head
from rayledger_core.planners.job import running, submitting
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import retirement, serve
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import RaySpec
from rayledger_core.state import Pod, View, cache
from rayledger_prober import submission
from rayledger_proto.gaps import Gap
from rayledger_reconciler import term
from rayledger_reconciler.heartbeat_monitor import HeartbeatMonitor
from rayledger_reconciler.leader_election import LeaderElection
from rayledger_reconciler.live_reader import LiveReader
from rayledger_runtime import lease
from rayledger_runtime.clock import now
from rayledger_watcher.heartbeat import Heartbeat
from tests.simulation import faults, trial
from tests.simulation.invariants import Violation
from tests.simulation.scenarios.cluster import ClusterScenario
from tests.simulation.scenarios.job import JobScenario
from tests.simulation.scenarios.service import ServiceScenario
from tests.simulation.trial import SCENARIOS, try_seed

SEEDS = 1500


def focus(plant, disturbance, *changes):
    """For a bug that the whole schedule takes hundreds of seeds to meet."""
    plant(trial, "DISTURBANCES", {disturbance: 1})
    plant(trial, "CHANGES", {change: faults.CHANGES[change] for change in changes})


def trusting_its_memory_of_having_sent_the_config(plant):
    """Founding incident 1: the apps vanish with the head's state, and never come back."""
    real = serve._reason_to_send

    def reason_to_send(head, config):
        accepted = head.record.accepted
        sent = accepted and accepted.config_id == config.config_id and not head.record.intent
        return None if sent else real(head, config)

    plant(serve, "_reason_to_send", reason_to_send)


def taking_a_build_for_a_missing_app(plant):
    """Founding incident 3: an app that lists no deployments yet is sent again, which restarts its import."""
    real = serve._reason_to_send

    def reason_to_send(head, config):
        if head.is_building:
            return serve.SendReason("apps-missing", "it has no deployments", serve.backoff(1, 2, 2))
        return real(head, config)

    plant(serve, "_reason_to_send", reason_to_send)
    plant(submission, "reason_not_to_send", lambda *_: None)


def creating_a_head_on_the_word_of_a_stale_watch(plant):
    async def unchecked(_self):
        return None

    focus(plant, faults.stale_watch, faults.pod_death, faults.edit)
    plant(View, "reflects", lambda *_: True)
    plant(LiveReader, "require_no_head", unchecked)
    plant(head, "_duplicates", lambda *_: [])


def retiring_the_old_cluster_once_the_new_one_is_ready(plant):
    real = retirement.retire

    def retire(plan, rollout):
        if rollout.active and rollout.pending and rollout.pending.status.state == "ready":
            plan.delete([rollout.active], lane="retire", noun="RayCluster", because="its successor is ready")
        real(plan, rollout)

    plant(retirement, "retire", retire)


def deleting_a_head_that_has_restarted(plant):
    real = Pod.dead.fget
    plant(Pod, "dead", property(lambda pod: real(pod) or (pod.restarts > 0 and pod.ready)))


def submitting_again_to_a_head_that_restarted(plant):
    real, why_lost = submitting._submit_over_http, running._why_lost

    def submit(ctx, attempt):
        return real(ctx, attempt.model_copy(update={"incarnation": ctx.answer.incarnation}))

    focus(plant, faults.crash_at_a_write, faults.pod_death)
    plant(running, "_why_lost", lambda ctx: None if ctx.cluster and ctx.spec.mode == "HTTPMode" else why_lost(ctx))
    plant(submitting, "_submit_over_http", submit)


def owning_pods_by_their_labels_alone(plant):
    real = cache._owner_key

    def owner_key(obj):
        cluster = obj.ref.kind == "Pod" and obj.labels.get(labels.CLUSTER)
        return ("RayCluster", obj.ref.namespace, cluster) if cluster else real(obj)

    plant(cache, "_owner_key", owner_key)


def ignoring_managed_by(plant):
    plant(RaySpec, "managed_elsewhere", False)


def putting_the_time_into_the_status(plant):
    real = status_writer.write

    def write(plan, fields, conditions):
        plan.is_due(plan.now + serve.backoff(1, 10, 10))
        real(plan, fields | {"reason": f"looked at {plan.now:%M:%S}"}, conditions)

    plant(status_writer, "write", write)


def naming_pods_by_a_counter(plant):
    numbers = itertools.count()
    plant(PlanBuilder, "name_suffix", lambda *_: names.suffix(next(numbers)))


def holding_the_lease_for_less_than_a_slow_renewal_takes(plant):
    plant(lease, "RENEW_DEADLINE", 3)


def needing_the_lease_of_every_namespace(plant):
    plant(LeaderElection, "leads", property(lambda election: all(each.lease.held for each in election._candidacies)))


def recording_a_gap_only_once_it_is_over(plant):
    async def nothing(*_arguments):
        return None

    plant(Heartbeat, "open_gap", nothing)
    plant(HeartbeatMonitor, "_open", nothing)


def starting_a_gap_when_it_is_noticed(plant):
    real = Gap.from_proof
    plant(Gap, "from_proof", lambda *given: real(*given).model_copy(update={"since": now()}))


def taking_any_400_for_an_invalid_config(plant):
    plant(submission, "config_is_invalid", lambda reply: reply.status == 400)


def forgetting_the_incidents_of_a_wiped_stream(plant):
    focus(plant, faults.stream_wipe, faults.invalid_edit)
    plant(term, "resync_events", lambda *_: ())


@pytest.mark.parametrize(
    ("bug", "scenario", "invariant"),
    [
        (trusting_its_memory_of_having_sent_the_config, ServiceScenario, "it converges"),
        (taking_a_build_for_a_missing_app, ServiceScenario, "no config is resent into a build"),
        (creating_a_head_on_the_word_of_a_stale_watch, ClusterScenario, "one head"),
        (retiring_the_old_cluster_once_the_new_one_is_ready, ServiceScenario, "no serving cluster is deleted"),
        (deleting_a_head_that_has_restarted, ClusterScenario, "no working head is deleted"),
        (submitting_again_to_a_head_that_restarted, JobScenario, "every run is counted"),
        (owning_pods_by_their_labels_alone, ClusterScenario, "only ours is touched"),
        (ignoring_managed_by, JobScenario, "only ours is touched"),
        (putting_the_time_into_the_status, ClusterScenario, "it goes quiet"),
        (naming_pods_by_a_counter, ClusterScenario, "it replays"),
        (holding_the_lease_for_less_than_a_slow_renewal_takes, ClusterScenario, "it converges"),
        (needing_the_lease_of_every_namespace, ClusterScenario, "it converges"),
        (recording_a_gap_only_once_it_is_over, ClusterScenario, "lost sight is a gap"),
        (starting_a_gap_when_it_is_noticed, ClusterScenario, "lost sight is a gap"),
        (taking_any_400_for_an_invalid_config, ServiceScenario, "it converges"),
        (forgetting_the_incidents_of_a_wiped_stream, ClusterScenario, "no incident is left open"),
    ],
)
def test_it_is_caught(bug, scenario, invariant, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(Violation) as caught:
        for seed in range(SCENARIOS.index(scenario), SEEDS, len(SCENARIOS)):
            try_seed(seed)
    print(f"{bug.__name__}: seed {seed}: {caught.value}")
    assert caught.value.invariant == invariant
