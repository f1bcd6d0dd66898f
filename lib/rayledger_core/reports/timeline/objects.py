"""Timeline entries for what changed between two versions of an object other than a pod."""

from collections.abc import Iterator

from rayledger_core.kube import nested
from rayledger_core.kube.text import counted, detail, some, utc, value
from rayledger_core.ray import labels
from rayledger_core.ray.cron_jobs import job_name
from rayledger_core.ray.kinds import CHILD_KINDS
from rayledger_core.ray.spec_changes import describe_change, spec_changes
from rayledger_core.reports.timeline import annotations, conditions
from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.state.objects import EndpointSlice, KubeObject, RayCluster, RayCronJob, RayJob, RayService, Service

FAILED = ("Failed", "ValidationFailed")
OPERATORS = ("", labels.OUR_MANAGER, labels.KUBERAY_MANAGER)
FOLLOWS_OTHER_ENTRIES = {"HTTPRoute": ".backendRefs", "Certificate": "ipAddresses"}
"""The shares of the traffic and the pods have entries of their own, so an operator's edits of these are routine."""


def describe(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    if new.deleted_at and not old.deleted_at:
        waits = f", and waits for {some(new.finalizers)}" if new.finalizers else ""
        yield Line("deleting", f"{new.kind} is being deleted{waits}")
    if old.omitted or new.omitted:
        yield Line("omitted", f"Changes are not known{detail(old.omitted or new.omitted)}")
        return
    yield from _edits(old, new)
    yield from conditions.describe(old, new)
    if isinstance(old, RayService) and isinstance(new, RayService):
        yield from _rollout(old, new)
        yield from _state(new, old.status.service_status, new.status.service_status)
    elif isinstance(old, RayCluster) and isinstance(new, RayCluster):
        yield from _state(new, old.status.state, new.status.state)
    elif isinstance(old, RayJob) and isinstance(new, RayJob):
        yield from _job_states(old, new)
    elif isinstance(old, RayCronJob) and isinstance(new, RayCronJob):
        if (tick := new.status.last_schedule_time) and tick != old.status.last_schedule_time:
            yield Line("run-scheduled", f"The run of {utc(tick)} is rayjob/{job_name(new.name, tick)}", "routine")
    elif isinstance(old, EndpointSlice) and isinstance(new, EndpointSlice):
        yield from _endpoints(old, new)
    elif (phase := _phase(new)) != _phase(old) and phase and new.kind in CHILD_KINDS:
        yield Line("state-changed", f"{new.kind} is now {value(phase)}", "trouble" if phase == "Lost" else "change")


def _phase(obj: KubeObject) -> str:
    """That of a claim or a PodGroup."""
    return nested.string(obj.body, "status", "phase")


def _edits(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    by = f" by {new.manager}" if new.manager else ""
    was_selected, cluster = (each.selected_cluster if isinstance(each, Service) else "" for each in (old, new))
    if cluster and cluster != was_selected:
        yield Line("traffic-switched", f"Service was pointed at cluster {cluster}{by}")
    elif edits := spec_changes(old.spec, new.spec):
        field = FOLLOWS_OTHER_ENTRIES.get(new.kind)
        is_step = field and new.manager in OPERATORS and all(field in it.path for it in edits)
        text = f"Spec edited{by}: {some(map(describe_change, edits), 6, '; ')}"
        yield Line("spec-changed", text, "routine" if is_step else "change")
    yield from annotations.describe(old, new)


def _rollout(old: RayService, new: RayService) -> Iterator[Line]:
    """As the operator reports it. The switch of traffic has an entry of its own, from the Service."""
    was_active, was_pending = old.status.reported_active.cluster_name, old.status.reported_pending.cluster_name
    active, pending = new.status.reported_active.cluster_name, new.status.reported_pending.cluster_name
    if active and active != was_active:
        text = f"Cluster {active} took over from {was_active}" if was_active else f"Cluster {active} is the active one"
        yield Line("active-cluster", text, "change" if was_active else "routine")
    if pending and pending != was_pending:
        text = f"A rollout from cluster {active} to {pending} began" if active else f"Cluster {pending} is the first"
        yield Line("pending-cluster", text, "change" if active else "routine")
    elif was_pending and not pending and active and active == was_active:
        yield Line("rollout-abandoned", f"The rollout to cluster {was_pending} was abandoned")


def _job_states(old: RayJob, new: RayJob) -> Iterator[Line]:
    for noun, before, now in (
        ("The job's deployment", old.status.deployment_status, new.status.deployment_status),
        ("The job", old.status.job_status, new.status.job_status),
    ):
        if now and now != before:
            why = detail(new.status.message or new.status.reason) if now in (*FAILED, "Retrying") else ""
            yield Line("state-changed", f"{noun} is now {value(now)}{why}", "trouble" if why else "change")


def _state(obj: KubeObject, before: str, now: str) -> Iterator[Line]:
    if now != before:
        # Conditions say more, where the CRD has them.
        tone: Tone = "routine" if obj.conditions else "change"
        yield Line("state-changed", f"Status is now {value(now) if now else 'blank'}", tone)


def _endpoints(old: EndpointSlice, new: EndpointSlice) -> Iterator[Line]:
    before, now = len(old.ready_pods), len(new.ready_pods)
    if before == now:
        return
    service = new.labels.get("kubernetes.io/service-name", "")
    tone: Tone = "routine"
    if service.endswith("-serve-svc") and not (before and now):
        tone = "recovery" if now else "trouble"
    amount = counted(now, "ready endpoint") if now else "no ready endpoint"
    yield Line("endpoints-changed", f"Service {service} has {amount}", tone)
