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


def visible(data: Payload, sight: Permissions) -> Payload | None:
    """As much as the caller may see, which is the same object if that is all of it."""
    rule = RULES.get(type(data))
    return rule(data, sight) if rule else None


def _everyone(data: P, _: Permissions) -> P:
    return data


def _readers_of_everything(data: P, sight: Permissions) -> P | None:
    return data if sight.logs is None and not sight.limited_kinds else None


def _readers_of_its_object(data: P, sight: Permissions) -> P | None:
    """With an outline in place of log data, unless they may read the logs there."""
    if data.about is None or not sight.may_read(data.about):
        return None
    return data if sight.covers_logs(data.about.namespace) else without_output(data)


def _capture(data: ContainerCaptured, sight: Permissions) -> ContainerCaptured | None:
    if data.log is not None and not sight.covers_logs(data.pod.namespace):
        data = data.model_copy(update={"log": None, "withheld": redaction.NO_LOGS})
    return _readers_of_its_object(data, sight)


def _job(data: JobProbed, sight: Permissions) -> JobProbed | None:
    """The entrypoint is as a shell expanded it."""
    if data.state and data.state.entrypoint and not sight.covers_logs(data.job.namespace):
        data = _with(data, state=_with(data.state, entrypoint=SCRUBBED))
    return _readers_of_its_object(data, sight)


def _decision(data: Decided, sight: Permissions) -> Decided | None:
    shown = _readers_of_its_object(data, sight)
    return shown and _with(shown, policy=_policy(shown.policy, sight))


def _term(data: TermBegan, sight: Permissions) -> TermBegan:
    return _with(data, policy=_policy(data.policy, sight))


def _policy(policy: Policy, sight: Permissions) -> Policy:
    return _with(
        policy,
        rivals=tuple(each for each in policy.rivals if sight.may_read(each.owner)),
        unmanaged=tuple(each for each in policy.unmanaged if sight.covers(each.namespace)),
    )


def _incident(data: IncidentChanged, sight: Permissions) -> IncidentChanged | None:
    incident = redaction.retold(data.incident, sight)
    return _with(data, incident=incident) if incident else None


def _delivery(data: DeliveryAttempted, sight: Permissions) -> DeliveryAttempted | None:
    return data if data.owner.kind == INSTALLATION or sight.may_read(data.owner) else None


def _snapshot_began(data: SnapshotBegan, sight: Permissions) -> SnapshotBegan:
    return _with(data, namespaces=tuple(filter(sight.covers, data.namespaces)))


def _snapshot_ended(data: SnapshotEnded, sight: Permissions) -> SnapshotEnded:
    # The API server's reason names the namespace in which it refused.
    unseen = data.unseen if sight.namespaces is None else dict.fromkeys(data.unseen, "they could not be listed")
    return _with(
        data,
        counts={kind: count if sight.places(kind) is None else 0 for kind, count in data.counts.items()},
        unseen=unseen,
        unseen_in={name: each for name, each in data.unseen_in.items() if not name or sight.covers(name)},
        lost_namespaces={name: each for name, each in data.lost_namespaces.items() if sight.covers(name)},
    )


def _with(model: M, **fields: Any) -> M:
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
