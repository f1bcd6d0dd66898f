"""Who may see each type of event, and how much of it. There is no default: a type that is not declared is hidden."""

from collections.abc import Callable
from typing import Any, TypeVar

from rayledger_core.masking.output import updated
from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_core.state.log_data import without_output
from rayledger_proto.base import Payload
from rayledger_proto.decisions import Acted, Checkpoint, Decided, Lagged, TermBegan
from rayledger_proto.deliveries import INSTALLATION, DeliveryAttempted
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_query.authorization import redaction
from rayledger_query.authorization.permissions import Permissions

P = TypeVar("P", bound=Payload)


def visible(data: Payload, allowed: Permissions) -> Payload | None:
    """As much as the caller may see, which is the same object if that is all of it."""
    rule = RULES.get(type(data))
    return rule(data, allowed) if rule else None


def _everyone(data: P, _: Permissions) -> P:
    return data


def _readers_of_everything(data: P, allowed: Permissions) -> P | None:
    return data if allowed.logs is None and not allowed.limited_kinds else None


def _readers_of_its_object(data: P, allowed: Permissions) -> P | None:
    """With an outline in place of log data, unless they may read the logs there."""
    if data.about is None or not allowed.may_read(data.about):
        return None
    return data if allowed.covers_logs(data.about.namespace) else without_output(data)


def _evidence(data: Payload, allowed: Permissions) -> Payload | None:
    """Each evidence source declares what of it may be seen without the right to read logs."""
    if data.about is None or not allowed.may_read(data.about):
        return None
    if allowed.covers_logs(data.about.namespace):
        return data
    without_logs: Payload | None = EVIDENCE_SOURCES[type(data)].for_reader_without_logs(data)
    return without_logs


def _decision(data: Decided, allowed: Permissions) -> Decided | None:
    shown = _readers_of_its_object(data, allowed)
    return shown and updated(shown, policy=_policy(shown.policy, allowed))


def _term(data: TermBegan, allowed: Permissions) -> TermBegan:
    return updated(data, policy=_policy(data.policy, allowed))


def _policy(policy: Policy, allowed: Permissions) -> Policy:
    return updated(
        policy,
        rivals=tuple(each for each in policy.rivals if allowed.may_read(each.owner)),
        unmanaged=tuple(each for each in policy.unmanaged if allowed.covers(each.namespace)),
    )


def _incident(data: IncidentChanged, allowed: Permissions) -> IncidentChanged | None:
    incident = redaction.redacted(data.incident, allowed)
    return updated(data, incident=incident) if incident else None


def _delivery(data: DeliveryAttempted, allowed: Permissions) -> DeliveryAttempted | None:
    return data if data.owner.kind == INSTALLATION or allowed.may_read(data.owner) else None


def _snapshot_began(data: SnapshotBegan, allowed: Permissions) -> SnapshotBegan:
    return updated(data, namespaces=tuple(filter(allowed.covers, data.namespaces)))


def _snapshot_ended(data: SnapshotEnded, allowed: Permissions) -> SnapshotEnded:
    # The API server's reason names the namespace in which it refused.
    unseen = data.unseen if allowed.namespaces is None else dict.fromkeys(data.unseen, "they could not be listed")
    return updated(
        data,
        counts={kind: count if allowed.places(kind) is None else 0 for kind, count in data.counts.items()},
        unseen=unseen,
        unseen_in={name: each for name, each in data.unseen_in.items() if not name or allowed.covers(name)},
        lost_namespaces={name: each for name, each in data.lost_namespaces.items() if allowed.covers(name)},
    )


RULES: dict[type[Payload], Callable[[Any, Permissions], Payload | None]] = {
    ObjectObserved: _readers_of_its_object,
    SnapshotBegan: _snapshot_began,
    SnapshotEnded: _snapshot_ended,
    **dict.fromkeys(EVIDENCE_SOURCES, _evidence),
    TermBegan: _term,
    Lagged: _everyone,
    Decided: _decision,
    Acted: _readers_of_its_object,
    Checkpoint: _readers_of_everything,
    IncidentChanged: _incident,
    DeliveryAttempted: _delivery,
    Gap: _everyone,
}
