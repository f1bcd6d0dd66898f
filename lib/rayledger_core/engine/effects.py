"""What a decision or an incident change does, apart from its wording. Replay compares these effects.

Leaving out the text fields is not enough. The view holds the recorded wording, in statuses, open incidents and the
keys of past Events. Code with other wording finds those out of date, and so wants to write where the recorded code did
not; and the recorded code may have written only to change a message. Such writes have no effect here, on either side.
"""

from collections.abc import Iterator
from typing import Any

from rayledger_core.engine.engine import Output
from rayledger_core.engine.merge_patch import merge_patch
from rayledger_core.kube.diffs import Change, changes
from rayledger_core.kube.digests import digest
from rayledger_core.planners.plan_builder import MESSAGE_LENGTH
from rayledger_core.state import KubeObject, View
from rayledger_core.state.history import SHARED
from rayledger_core.state.reconcile_state import action_digest, without_times
from rayledger_proto.actions import Announce, PatchStatus
from rayledger_proto.base import Json
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import CLAIM_FIELDS, Incident, IncidentChanged

_INCIDENT_TEXTS = ("summary", "remedy", "command", "prevention", "runbook", "ruled_out", "unknown", "not_allowed")


class Effects:
    """Compares outputs by their effects on a view. The view must stand where the pass that produced them saw it."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._last_patches: dict[str, PatchStatus] = {}
        """By owner UID, the last recorded status patch."""

    def differ(self, recorded: Output | None, today: Output | None) -> bool:
        """None stands for no output, which is the same as one that only changes wording."""
        repeated = {*self._repeated_events(recorded), *self._repeated_events(today)}
        return self._of(recorded, repeated) != self._of(today, repeated)

    def remember(self, recorded: Decided) -> None:
        """Call this for each recorded decision, after comparing it."""
        for action in recorded.actions:
            if isinstance(action, PatchStatus):
                self._last_patches[action.target.uid] = action

    def forget_deleted(self) -> None:
        self._last_patches = {uid: each for uid, each in self._last_patches.items() if self._view.objects.get(uid)}

    def _of(self, output: Output | None, ignored_events: set[str]) -> list[object]:
        match output:
            case Decided():
                return list(self._of_decision(output, ignored_events))
            case IncidentChanged() if not self._only_rewords(output):
                return [output.change, _facts(output.incident, evidence=True)]
        return []

    def _only_rewords(self, changed: IncidentChanged) -> bool:
        new = changed.incident
        old = self._view.history.incidents.get(SHARED if new.shared else new.owner.uid, {}).get(new.key)
        # The incident tracker does not count newer evidence for the same facts as a change either.
        return changed.change == "updated" and old is not None and _facts(old) == _facts(new)

    def _repeated_events(self, output: Output | None) -> Iterator[str]:
        """The keys of Events whose reason the owner has had before, and that come again only for a new message."""
        if isinstance(output, Decided) and (owner := self._view.objects.get(output.owner.uid)):
            before = {key.rpartition("/")[0] for key in self._view.reconcile_state(owner).recorded_events}
            for action in output.actions:
                if isinstance(action, Announce) and action.reason in before and _is_keyed_by_message(action):
                    yield action.key

    def _of_decision(self, decided: Decided, ignored_events: set[str]) -> Iterator[object]:
        if decided.error:
            yield "error"
        owner, reasons = self._view.objects.get(decided.owner.uid), set()
        for action in decided.actions:
            match action:
                case Announce():
                    if action.key not in ignored_events and action.reason not in reasons:
                        reasons.add(action.reason)
                        yield action.model_dump(exclude={"because", "key"})
                case PatchStatus() if owner:
                    if (found := _status_changes(owner, action)) and not self._repeats_last_patch(owner, action):
                        yield action.model_dump(exclude={"because", "status"}), found
                case _:
                    yield action.model_dump(mode="json", exclude={"because"})

    def _repeats_last_patch(self, owner: KubeObject, patch: PatchStatus) -> bool:
        """A webhook can undo a patch. The planner does not send it again, but it would in other words."""
        last = self._last_patches.get(owner.uid)
        last_update = self._view.reconcile_state(owner).last_updates.get(patch.lane)
        if last is None or last_update != (action_digest(last), owner.version):
            return False
        return without_times(_patched(owner, last.status)) == without_times(_patched(owner, patch.status))


def _is_keyed_by_message(event: Announce) -> bool:
    """Whether the Event is repeated whenever its message changes. A truncated message might be its key."""
    return event.key == f"{event.reason}/{digest(event.because)}" or len(event.because) >= MESSAGE_LENGTH


def _status_changes(owner: KubeObject, patch: PatchStatus) -> list[Change]:
    """A patch replaces lists whole, so one with a new message also repeats the conditions that have not changed."""
    return list(changes(_patched(owner, {}), _patched(owner, patch.status)))


def _patched(owner: KubeObject, patch: Json) -> Json:
    """The status that results from a patch, without its messages and its update time."""
    status = merge_patch(owner.body.get("status"), patch)
    # A RayJob has no conditions, so having a message at all is how it shows that something is wrong.
    return {**_without_messages(status), "lastUpdateTime": None, "hasMessage": bool(status.get("message"))}


def _without_messages(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_messages(item) for item in value]
    if isinstance(value, dict):
        kept = ((key, item) for key, item in value.items() if not (key == "message" and isinstance(item, str)))
        return {key: _without_messages(item) for key, item in kept}
    return value


def _facts(incident: Incident, *, evidence: bool = False) -> Json:
    """An incident without its sentences. A claim keeps its time, its subject and whether it was seen or inferred."""
    cited = set() if evidence else {"evidence"}
    of_claims: Json = {name: {"__all__": {"text", "output", "from_log", *cited}} for name in CLAIM_FIELDS}
    return incident.model_dump(exclude=of_claims | dict.fromkeys((*_INCIDENT_TEXTS, "output_separated", *cited), True))
