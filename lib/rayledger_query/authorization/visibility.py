"""Who may see each type of event, and how much of it. There is no default: a type that is not declared is hidden."""

from collections.abc import Callable
from typing import Any, TypeVar

from rayledger_core.masking.output import without_output
from rayledger_core.masking.text import SCRUBBED
from rayledger_proto.base import Model, Payload
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan
from rayledger_proto.deliveries import INSTALLATION, DeliveryAttempted
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.lag import Lagged
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_query.authorization import redaction
from rayledger_query.authorization.permissions import Permissions

M = TypeVar("M", bound=Model)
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


def _capture(data: ContainerCaptured, allowed: Permissions) -> ContainerCaptured | None:
    if data.log is not None and not allowed.covers_logs(data.pod.namespace):
        data = data.model_copy(update={"log": None, "withheld": redaction.NO_LOGS})
    return _readers_of_its_object(data, allowed)


def _job(data: JobProbed, allowed: Permissions) -> JobProbed | None:
    """The entrypoint counts as log data: a shell has expanded its variables, which may hold secrets."""
    if data.state and data.state.entrypoint and not allowed.covers_logs(data.job.namespace):
        data = _replaced(data, state=_replaced(data.state, entrypoint=SCRUBBED))
    return _readers_of_its_object(data, allowed)


def _decision(data: Decided, allowed: Permissions) -> Decided | None:
    shown = _readers_of_its_object(data, allowed)
    return shown and _replaced(shown, policy=_policy(shown.policy, allowed))


def _term(data: TermBegan, allowed: Permissions) -> TermBegan:
    return _replaced(data, policy=_policy(data.policy, allowed))


def _policy(policy: Policy, allowed: Permissions) -> Policy:
    return _replaced(
        policy,
        rivals=tuple(each for each in policy.rivals if allowed.may_read(each.owner)),
        unmanaged=tuple(each for each in policy.unmanaged if allowed.covers(each.namespace)),
    )


def _incident(data: IncidentChanged, allowed: Permissions) -> IncidentChanged | None:
    incident = redaction.redacted(data.incident, allowed)
    return _replaced(data, incident=incident) if incident else None


def _delivery(data: DeliveryAttempted, allowed: Permissions) -> DeliveryAttempted | None:
    return data if data.owner.kind == INSTALLATION or allowed.may_read(data.owner) else None


def _snapshot_began(data: SnapshotBegan, allowed: Permissions) -> SnapshotBegan:
    return _replaced(data, namespaces=tuple(filter(allowed.covers, data.namespaces)))


def _snapshot_ended(data: SnapshotEnded, allowed: Permissions) -> SnapshotEnded:
    # The API server's reason names the namespace in which it refused.
    unseen = data.unseen if allowed.namespaces is None else dict.fromkeys(data.unseen, "they could not be listed")
    return _replaced(
        data,
        counts={kind: count if allowed.places(kind) is None else 0 for kind, count in data.counts.items()},
        unseen=unseen,
        unseen_in={name: each for name, each in data.unseen_in.items() if not name or allowed.covers(name)},
        lost_namespaces={name: each for name, each in data.lost_namespaces.items() if allowed.covers(name)},
    )


def _replaced(model: M, **fields: Any) -> M:
    same = all(getattr(model, name) == value for name, value in fields.items())
    return model if same else model.model_copy(update=fields)


RULES: dict[type[Payload], Callable[[Any, Permissions], Payload | None]] = {
    ObjectObserved: _readers_of_its_object,
    SnapshotBegan: _snapshot_began,
    SnapshotEnded: _snapshot_ended,
    HeadProbed: _readers_of_its_object,
    JobProbed: _job,
    ContainerCaptured: _capture,
    TermBegan: _term,
    Lagged: _everyone,
    Decided: _decision,
    Acted: _readers_of_its_object,
    Checkpoint: _readers_of_everything,
    IncidentChanged: _incident,
    DeliveryAttempted: _delivery,
    Gap: _everyone,
}
