"""Timeline entries for rayledger's decisions and their outcomes."""

from collections.abc import Iterator
from dataclasses import replace

from rayledger_core.kube.diffs import changed_paths
from rayledger_core.kube.text import counted, detail, some
from rayledger_core.reports.timeline.entries import Entry, Line
from rayledger_core.reports.timeline.observations import KubernetesTimeline
from rayledger_core.state import idleness
from rayledger_proto.actions import (
    Action,
    Announce,
    CloseConnections,
    Create,
    CreatePods,
    Delete,
    PatchMetadata,
    PatchStatus,
    StopJob,
    SubmitJob,
    SubmitServeConfig,
    Update,
)
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.envelope import Stored

FAILURES = {
    "failed": "Failed to",
    "rejected": "Ray rejected the request to",
    "unknown": "No answer came to the request to",
}


class DecisionTimeline:
    """Describes decisions, and tells `objects` which of the changes that follow are rayledger's own."""

    def __init__(self, objects: KubernetesTimeline) -> None:
        self._objects = objects
        self._actions: dict[tuple[str, int], Action] = {}

    def describe_decision(self, decided: Decided, stored: Stored) -> Iterator[Line]:
        for index, action in enumerate(decided.actions):
            self._actions[stored.event.id, index] = action
            is_routine = is_bookkeeping(action) or self._creates_first_service(action)
            description = f"Decided to {describe_action(action)}{detail(action.because)}"
            yield Line(f"decided-{action.do}", description, "routine" if is_routine else "change", action_index=index)
            if isinstance(action, Delete):
                self._objects.pods.deleted_by_us.update(target.uid for target in action.targets)
            elif isinstance(action, Create | Update) and action.target.kind == "RayCluster":
                self._objects.known_names.add((action.target.kind, action.target.name))
        if decided.error:
            yield Line("planner-failed", f"Planning failed{detail(decided.error)}", "trouble")

    def describe_outcome(self, acted: Acted, _: Stored) -> Iterator[Line]:
        """Most outcomes get no entry of their own: `with_outcome` adds them to the decision's entry."""
        action = self._actions.get((acted.decision, acted.index))
        if isinstance(action, Delete) and acted.outcome not in ("done", "unknown"):
            spared = {target.uid for target in action.targets} - {written.ref.uid for written in acted.written}
            self._objects.pods.deleted_by_us -= spared
        if acted.outcome in FAILURES:
            what = describe_action(action) if action else "carry out a decision"
            yield Line("action-failed", f"{FAILURES[acted.outcome]} {what}{detail(acted.message)}", "trouble")
        elif acted.pruned:
            yield Line("status-pruned", f"The installed CRD drops {some(acted.pruned)} from the status", "routine")

    def _creates_first_service(self, action: Action) -> bool:
        """Every cluster gets its Services, so only creating one a second time is news."""
        if not isinstance(action, Create | Update) or action.target.kind != "Service":
            return False
        return not action.target.uid and ("Service", action.target.name) not in self._objects.known_names


def with_outcome(decision: Entry, acted: Acted) -> Entry:
    # A failure's message is in the failure's own entry.
    message = "" if acted.outcome in ("done", *FAILURES) else acted.message
    tone = "routine" if acted.outcome in ("stale", "skipped") else decision.tone
    return replace(decision, tone=tone, outcome=acted.outcome, outcome_message=message)


def is_bookkeeping(action: Action) -> bool:
    """Whether the action leaves the workload as it is."""
    if isinstance(action, Create | Update):
        return action.target.kind not in ("RayCluster", "RayJob", "Service", "Job")
    return isinstance(action, PatchStatus | PatchMetadata | Announce)


def describe_action(action: Action) -> str:
    """A phrase that completes "Decided to"."""
    match action:
        case SubmitServeConfig(target_capacity=int(percent)):
            return f"send the Serve config to {action.cluster}, at {percent}% of its capacity"
        case SubmitServeConfig():
            verb = "send" if action.cause == "new-config" else "resend"
            return f"{verb} the Serve config to {action.cluster}"
        case SubmitJob():
            return f"submit job {action.job_id} to {action.cluster}"
        case StopJob():
            return f"stop job {action.job_id} on {action.cluster}"
        case CloseConnections():
            where = f"{some(action.addresses, 3)} in " if action.addresses else ""
            return f"close the kept-alive connections to {where}{action.cluster}"
        case CreatePods():
            return f"create {counted(len(action.pods), 'pod')} in group {action.group}"
        case Create() | Update():
            return f"{'update' if isinstance(action, Update) and action.target.uid else 'create'} {action.target}"
        case Delete():
            suspends = action.lane == idleness.LANE and action.targets[0].kind == "Pod"
            return f"{'suspend the cluster, and ' * suspends}delete {some(map(str, action.targets), 3)}"
        case PatchMetadata():
            fields = changed_paths({field: {} for field in action.metadata}, action.metadata)
            return f"change {some(fields) or 'the metadata'} of {action.target}"
        case PatchStatus():
            return f"update the status of {action.target}"
        case Announce():
            return f"announce {action.reason}"
    return str(action.do).replace("-", " ")
