"""Autoscalers that crash, or that do not add the pods that work waits for."""

from rayledger_core.causes.error_classes import UNREACHABLE, UNRESOLVED, Cause, by_family, final_error, mentions
from rayledger_core.causes.pod_settings import groups_of
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.crash_causes import last_words
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.pod_settings import after_editing
from rayledger_core.diagnosis.resource_demands import (
    demands_of,
    demands_unknown,
    groups_that_can_grow,
    is_scaling_up,
    last_resize,
    offers_of,
)
from rayledger_core.diagnosis.rules.drift import orphaned_pods
from rayledger_core.diagnosis.termination_impact import ongoing_terminations, series_of
from rayledger_core.diagnosis.termination_text import termination_claims, why_no_log
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube import nested
from rayledger_core.kube.text import clock, sentence, some
from rayledger_core.ray.capacity import capacity_of, declared_capacity
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_core.ray.placement import shortfall
from rayledger_core.ray.resources import ray_resources
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

AUTOSCALER_STALLED = IncidentKind("AutoscalerStalled", explains=("JobNotStarting",))


SCALE_UP_SECONDS = 120
CONTAINER = "autoscaler"
_BY_HAND = "Until it works again, set the groups' replicas by hand."


@AUTOSCALER_STALLED.cluster_rule(priority=280)
def autoscaler_crashed(cluster: ClusterContext) -> Findings:
    ends = ongoing_terminations(cluster, AUTOSCALER_STALLED, _is_autoscaler_crash)
    if not (ends and cluster.head and cluster.head_up_since) or orphaned_pods(cluster):
        return
    end = ends[-1]
    stays_down = cluster.head.restart_policy == "Never"
    if not stays_down and len(series_of(cluster, end)) < 2 and not cluster.timer.one_shot:
        return
    logged = [
        each.item.text
        for each in cluster.inspection.excerpts
        if each.item.process == CONTAINER and each.at >= (series_of(cluster, end)[0].started or end.at)
    ]
    cause = _explain(cluster, last_words(cluster, end).strip() or "".join(logged[-1:]))
    remedy = cause.remedy if cause else "Read the autoscaler's log, and correct what it names."
    restart = f" Only a new head runs it again. {after_editing(cluster.owner.obj, head=True)}" * stays_down
    yield Finding(
        kind=AUTOSCALER_STALLED,
        since=series_of(cluster, end)[0].at,
        summary=f"The autoscaler {'has exited' if stays_down else 'keeps exiting'} with code {end.exit_code}"
        + (f": {cause.why}." if cause else "."),
        impact=(inferred(f"Cluster {cluster.name} neither grows nor shrinks.", end),),
        cause=(*termination_claims(cluster, end), *_setting(cluster, cause)),
        error_read=cause is not None and cause.exact,
        stuck=(inferred("The head's restartPolicy is Never, so it stays down.", cluster.head),) if stays_down else (),
        ruled_out=("the head's Ray container, which runs",),
        not_allowed=why_no_log(cluster.owner.policy, cluster.log_tail(end)),
        remedy=f"{remedy}{restart} {_BY_HAND}",
        command=kubectl("logs", end.pod, "-c", CONTAINER, *([] if stays_down else ["--previous"])),
        prevention="Let the head reach the API server, and give every group a CPU limit or num-cpus.",
        affected=(cluster.ref, end.pod),
    )


@AUTOSCALER_STALLED.cluster_rule(priority=290)
def autoscaler_idle(cluster: ClusterContext) -> Findings:
    head = cluster.head
    if not cluster.obj.spec.autoscaling or head is None or orphaned_pods(cluster):
        return
    if demands_unknown(cluster):
        yield Inconclusive(AUTOSCALER_STALLED, "idle")
        return
    if is_scaling_up(cluster) or any(each.name == CONTAINER and not each.running_since for each in head.containers):
        return
    for demand in demands_of(cluster):
        # The autoscaler adds nothing for a placement group that it cannot place whole.
        if shortfall(demand.bundles, demand.strategy, offers_of(cluster)):
            continue
        asked = [each.resources for each in demand.bundles]
        fitting = [each for each in groups_that_can_grow(cluster) if any(map(capacity_of(each).fits, asked))]
        declared = [each for each in fitting if any(map(declared_capacity(each).fits, asked))]
        group = next(iter(declared or fitting), None)
        if not (group and cluster.timer.passed(since := max(demand.since, last_resize(cluster)), SCALE_UP_SECONDS)):
            continue
        size = f"group {group.name} stays at {group.replicas} of at most {group.max_replicas}"
        complaint, error = _complaint(cluster)
        cause = _explain(cluster, error) if error else None
        if not declared:
            cause = Cause(
                "Ray may detect the rest in a running pod, but its autoscaler goes by the spec",
                "Declare the accelerators in the group's rayStartParams, as num-gpus or resources.",
                setting=f"The spec of group {group.name} does not declare all that the work needs.",
            )
        guess = "the autoscaler is stuck, or a label selector or accelerator type rules the group out"
        yield Finding(
            kind=AUTOSCALER_STALLED,
            detail="idle",
            role=cluster.role_of_apps([demand.app]) if demand.app else CausalRole.UNRELATED,
            since=since,
            summary=f"Work waits for {demand.needs}, yet {size}.",
            impact=(seen(sentence(f"{demand.who} has waited since {clock(demand.since)}"), cluster.probe),),
            cause=(
                *([seen(f"The work fits, yet {size}.", cluster.probe, cluster.obj), *complaint] if declared else []),
                *_setting(cluster, cause),
                inferred(sentence(cause.why if cause else guess)),
            ),
            error_read=cause is not None,
            unknown=() if cause or complaint else ("What blocks the autoscaler. See its log.",),
            remedy=f"{cause.remedy if cause else 'Read its log, and correct what that names.'} {_BY_HAND}",
            command=kubectl("logs", head.ref, "-c", CONTAINER, "--tail=50"),
            affected=(cluster.ref,),
        )


def _is_autoscaler_crash(end: TerminationRecord) -> bool:
    return end.container == CONTAINER and end.reason != "OOMKilled"


def _complaint(cluster: ClusterContext) -> tuple[tuple[Claim, ...], str]:
    """What the autoscaler has said since the cluster last changed its size: as a claim, and as log data."""
    inside, since = cluster.inspection, last_resize(cluster)
    if (capacity := inside.capacity) and capacity.item.error:
        return (quoted("The autoscaler reports", capacity.item.error, capacity),), capacity.item.error
    for tail in reversed(cluster.history.log_tails):
        if tail.container == CONTAINER and not tail.finished and (error := bearing_on_failure(tail.log, tail.at)):
            return ((quoted("Its log says", error, tail),), error) if tail.at >= since else ((), "")
    for each in reversed(inside.excerpts):
        if each.item.process == CONTAINER and (each.item.logged_at or each.at) >= since:
            return (quoted("Its log says", each.item.text, each),), each.item.text
    return (), ""


def _explain(cluster: ClusterContext, log: str) -> Cause | None:
    error, groups = final_error(log), groups_of(cluster.obj.spec, cluster.owner.ref.kind)
    head = groups[0]
    unsized = [each for each in groups if "CPU" not in ray_resources(each.spec)] if not log.strip() else []
    if mentions("failed to detect", log):
        # Older autoscalers do not fall back on a CPU request.
        unsized = [
            each
            for each in groups
            if "cpu" not in each.spec.ray_container.limits and "num-cpus" not in each.spec.start_params
        ]
    if unsized:
        return Cause(
            "it cannot tell how many CPUs a group has",
            f"Give {unsized[0].ray_field} a CPU limit, or set num-cpus in its rayStartParams.",
            setting=sentence(f"{some(each.name for each in unsized)} has neither a CPU limit nor num-cpus"),
        )
    if mentions(r"40[13] Client Error|Forbidden|Unauthorized", error):
        account = nested.string(head.spec.pod_spec, "serviceAccountName")
        return Cause(
            "the API server refuses it",
            "Give the head's ServiceAccount a Role to get and patch its RayCluster, and to get, list and patch pods.",
            setting=f"{head.pod_field}.serviceAccountName is {account}." if account else "",
        )
    if head.spec.pod_spec.get("automountServiceAccountToken") is False:
        return Cause(
            "it has no token for the API server",
            f"Take automountServiceAccountToken out of {head.pod_field}.",
            setting=f"{head.pod_field}.automountServiceAccountToken is false.",
        )
    if mentions(rf"{UNRESOLVED}|{UNREACHABLE}|ProxyError", error):
        remedy = "Let the head resolve and reach the API server: check its DNS and proxy settings, and NetworkPolicies."
        return Cause("it cannot reach the API server or GCS", remedy, exact=False)
    return by_family(error)


def _setting(cluster: ClusterContext, cause: Cause | None) -> tuple[Claim, ...]:
    return (seen(cause.setting, cluster.obj),) if cause and cause.setting else ()
