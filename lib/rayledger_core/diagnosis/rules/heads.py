"""Heads that were lost together with Ray's state, or that cannot use their GCS store."""

from dataclasses import replace

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, OwnerContext, head_was_replaced
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.rules.queues import STUCK_IN_QUEUE
from rayledger_core.diagnosis.rules.serve_recovery import recovery_of
from rayledger_core.diagnosis.termination_impact import (
    REORDER_SECONDS,
    causal_role,
    caused_outage,
    is_ongoing,
    liveness_kill,
    lost_serve_state,
    ongoing_terminations,
    series_of,
)
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    how_it_ended,
    impact_of_terminations,
    is_store_fault,
    job_termination_claim,
    log_command,
    store_error,
    termination_claims,
    why_no_log,
)
from rayledger_core.diagnosis.text import kubectl, name_apps, timeline_command
from rayledger_core.kube.text import clock, sentence
from rayledger_core.state import RayCluster, queues
from rayledger_core.state.history.records import TerminationRecord
from rayledger_core.state.history.terminations import EFFECT_WINDOW
from rayledger_proto.incidents import Claim

HEAD_STATE_LOST = IncidentKind(
    "HeadStateLost",
    # Workers that were removed together with their head add nothing to its loss.
    absorbs=("UngracefulDisruption",),
)
GCS_STORE_FAULT = IncidentKind("GcsStoreFault")


FAULT_TOLERANCE = "turn on GCS fault tolerance (gcsFaultToleranceOptions), so that Serve outlives its head"


@HEAD_STATE_LOST.owner_rule(priority=20)
def job_ran_again(owner: OwnerContext) -> Findings:
    last = owner.history.job
    if not (last and last.rerun) or owner.obj.deleted_at:
        return
    cluster = owner.view.objects.named(RayCluster, owner.ref.namespace, last.cluster)
    ends = (
        [each for each in owner.view.history.of(cluster.uid).terminations if each.head and each.main] if cluster else []
    )
    yield Finding(
        kind=HEAD_STATE_LOST,
        since=last.rerun.at,
        summary="The head lost its state, and the job was run a second time without being counted.",
        impact=(inferred("Whatever the job had already done is done again.", last.rerun),),
        cause=(
            *(job_termination_claim(end) for end in ends if end.at <= last.rerun.at),
            seen(f"Ray listed {last.job_id} again at {clock(last.rerun.at)}, with a later start.", last.rerun),
        )[-2:],
        remedy="Check whether the job's side effects happened twice.",
        command=timeline_command(owner.ref),
        prevention="Make the job safe to run twice, or use `manage`, which counts a lost head as an attempt.",
        affected=(owner.ref, *(each.ref for each in owner.all_clusters)),
    )


@HEAD_STATE_LOST.cluster_rule(priority=50)
def service_lost_its_head(cluster: ClusterContext) -> Findings:
    outage = cluster.outage
    if not (outage and lost_serve_state(cluster)):
        return
    ends = [each for each in cluster.head_terminations if each.at >= outage.since - EFFECT_WINDOW]
    first = next((each for each in ends if caused_outage(cluster, each)), ends[0] if ends else None)
    if first and (
        first.node_fault or (first.how == "deleted" and not cluster.timer.observed_for(first.at, REORDER_SECONDS))
    ):
        return
    again = [each for each in ends if first and each.at > first.at]
    recovery = recovery_of(cluster)
    lost = [name for name in cluster.apps if _went_with_head(cluster, name)] or outage.apps
    finding = Finding(
        kind=HEAD_STATE_LOST,
        role=CausalRole.TRIGGER,
        since=outage.since,
        summary=f"The head {how_it_ended(cluster, first) if first else 'was replaced'}, "
        f"taking {name_apps(lost)} along.",
        cause=(
            *(termination_claims(cluster, first) if first else _signs_of_replacement(cluster)),
            _why_state_was_lost(cluster),
        ),
        stuck=recovery.stuck,
        progress=recovery.progress,
        effects=effects_of_head_loss(cluster, first),
        ruled_out=("its memory limit",) if first and first.how == "exited" and first.reason != "OOMKilled" else (),
        unknown=_open_question(cluster, first),
        not_allowed=_withheld(cluster, first),
        remedy=recovery.remedy,
        command=recovery.command,
        prevention=_prevention(cluster, first),
        affected=(cluster.ref, *([first.pod] if first else [])),
    )
    yield _keeps_dying(cluster, finding, again) if again and cluster.serve is None else finding


@HEAD_STATE_LOST.owner_rule(priority=40)
def service_lost_its_cluster(owner: OwnerContext) -> Findings:
    lost = owner.history.cluster_lost
    evicted = owner.is_open(STUCK_IN_QUEUE.name) or queues.admission_wait(owner.view, owner.obj)
    gone = owner.outage and not owner.active and not evicted
    if gone and lost and lost.pod.name == owner.active_name and owner.timer.observed_for(lost.at, REORDER_SECONDS):
        yield Finding(
            kind=HEAD_STATE_LOST,
            role=CausalRole.TRIGGER,
            since=lost.at,
            summary=f"The cluster that served, {lost.pod.name}, was deleted.",
            cause=(
                seen(f"RayCluster {lost.pod.name} was deleted at {clock(lost.at)}, with its head.", lost, at=lost.at),
            ),
            progress=tuple(seen(f"Cluster {cluster.name} replaces it.", cluster.obj) for cluster in owner.clusters),
            unknown=("Who deleted it. The API server's audit log has that.",),
            remedy="Wait: the operator builds a new cluster.",
            command=kubectl("get", owner.ref, "--watch"),
            prevention="To replace a service's cluster, edit the RayService: the old one serves until the new one can.",
            affected=(lost.pod,),
        )


@HEAD_STATE_LOST.cluster_rule(priority=60)
def cluster_lost_its_head(cluster: ClusterContext) -> Findings:
    """For a cluster without Serve apps. A termination that has a kind of its own is reported under that kind."""
    end = next((each for each in reversed(cluster.head_terminations) if each.was_ready), None)
    if cluster.owner.is_service or end is None or cluster.obj.keeps_gcs_state or end.node_fault:
        return
    if end.reason == "OOMKilled" or end.how == "evicted" or liveness_kill(cluster, end):
        return
    edit = cluster.owner.last_edit()
    if end.how == "deleted" and edit and abs(end.at - edit.at).total_seconds() < 10:
        return
    if cluster.timer.observed_for(end.at, REORDER_SECONDS) and is_ongoing(cluster, end, HEAD_STATE_LOST):
        yield Finding(
            kind=HEAD_STATE_LOST,
            since=end.at,
            summary=f"The head {how_it_ended(cluster, end)}, and Ray's jobs and actors went with it.",
            impact=impact_of_terminations(cluster, [end]),
            cause=(*termination_claims(cluster, end), _why_state_was_lost(cluster)),
            effects=effects_of_head_loss(cluster, end),
            unknown=_open_question(cluster, end),
            not_allowed=_withheld(cluster, end),
            remedy="Once the head is back, submit again whatever was running, if it is safe to run twice.",
            command=log_command(cluster, end),
            prevention="Keep work off the head (num-cpus: '0'), and have long jobs save checkpoints.",
            affected=(cluster.ref, end.pod),
        )


@GCS_STORE_FAULT.cluster_rule(priority=90)
def gcs_store_fault(cluster: ClusterContext) -> Findings:
    if ends := ongoing_terminations(cluster, GCS_STORE_FAULT, lambda end: is_store_fault(cluster, end)):
        end = ends[-1]
        finding = Finding(
            kind=GCS_STORE_FAULT,
            role=causal_role(cluster, ends),
            since=series_of(cluster, end)[0].at,
            summary="The head exited because GCS cannot use Redis."
            if store_error(cluster, cluster.log_tail(end))
            else "The head exited because GCS gave up, most likely on Redis.",
            impact=impact_of_terminations(cluster, ends),
            cause=(*termination_claims(cluster, end), inferred("GCS stops when it cannot reach its store.", end)),
            effects=effects_of_head_loss(cluster, end),
            ruled_out=("its memory limit",),
            remedy="Check that Redis is up and reachable from the head. Keep the workers: the state is in Redis.",
            command=log_command(cluster, end),
            prevention="Set Redis's idle `timeout` to 0, and give it a replica to fail over to.",
            affected=(cluster.ref, end.pod),
        )
        yield _on_a_volume(finding, store.claim) if (store := cluster.obj.gcs_store) else finding


def _on_a_volume(finding: Finding, claim: str) -> Finding:
    return replace(
        finding,
        summary=f"The head exited because GCS cannot use its store on claim {claim}.",
        remedy="Check that the volume has room, that no other head has it open, and that Ray's user may write to it, "
        "which may take securityContext.fsGroup. Keep the workers and the claim: the state is on it.",
        prevention="Alert on the volume's free space, and take snapshots of it.",
    )


def _went_with_head(cluster: ClusterContext, name: str) -> bool:
    losses = {app.lost_at for app in cluster.history.apps.values() if app.lost}
    return name in cluster.history.apps and cluster.history.apps[name].lost_at in losses


def _keeps_dying(cluster: ClusterContext, finding: Finding, again: list[TerminationRecord]) -> Finding:
    last = again[-1]
    stuck = seen(f"The head has died again: it {how_it_ended(cluster, last)} at {clock(last.at)}.", *again)
    oom = last.reason == "OOMKilled"
    remedy = "Raise the head's memory limit." if oom else "Read why the head keeps dying."
    command = kubectl("edit", cluster.owner.ref) if oom else log_command(cluster, last)
    return replace(finding, stuck=(stuck,), remedy=remedy, command=command) if len(again) > 1 or oom else finding


def _signs_of_replacement(cluster: ClusterContext) -> tuple[Claim, ...]:
    if cluster.head is None:
        return (seen(f"Cluster {cluster.name} has no head pod.", cluster.obj),)
    if head_was_replaced(cluster):
        text = f"Head {cluster.head.name} was created at {clock(cluster.head.created)}, in place of another."
        return (seen(text, cluster.head),)
    return (seen(f"Ray on head {cluster.head.name} began a new session.", cluster.history.answering_since),)


def _why_state_was_lost(cluster: ClusterContext) -> Claim:
    if cluster.obj.keeps_gcs_state:
        how = "Redis lost it" if cluster.obj.spec.gcs_volume is None else "its claim or folder was changed or emptied"
        return inferred(f"It has GCS fault tolerance, yet came back without its state: {how}.", cluster.probe)
    state = "Serve's" if cluster.owner.is_service else "Ray's"
    return seen(f"It has no GCS fault tolerance, so {state} state went with it.", cluster.obj)


def _open_question(cluster: ClusterContext, end: TerminationRecord | None) -> tuple[str, ...]:
    if end is None:
        return ("Why the head was lost. Nothing was recorded of it.",)
    if end.reason == "OOMKilled":
        return ("Why its memory grew.",)
    if end.how == "deleted":
        return ("Who asked for that. The API server's audit log has it.",)
    explained = end.how == "evicted" or liveness_kill(cluster, end)
    return () if explained else ("What made Ray stop.",)


def _withheld(cluster: ClusterContext, end: TerminationRecord | None) -> tuple[str, ...]:
    if end and end.how == "exited" and end.reason != "OOMKilled":
        return why_no_log(cluster.owner.policy, cluster.log_tail(end))
    return ()


def _prevention(cluster: ClusterContext, end: TerminationRecord | None) -> str:
    steps = ["raise the head's memory"] if end and end.reason == "OOMKilled" else []
    if cluster.obj.spec.gcs_volume is not None:
        steps.append("keep GCS's claim and its subPath as they are, on storage that outlives a node")
    else:
        steps.append("have Redis persist its data" if cluster.obj.keeps_gcs_state else FAULT_TOLERANCE)
    return sentence("; ".join(steps))
