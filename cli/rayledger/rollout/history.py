"""A RayService's revisions, from what Kubernetes keeps and what the ledger adds."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from rayledger.rollout.live import Forbidden, LiveService, NotFound, ServiceState
from rayledger.rollout.sources import Sources
from rayledger_core.kube import nested
from rayledger_core.kube.diffs import Change
from rayledger_core.masking import mask
from rayledger_core.ray.spec_changes import spec_changes
from rayledger_core.reports.revisions import RevisionReport
from rayledger_proto.base import Json
from rayledger_query.http_ledger import NoStore
from rayledger_query.reliability import Reliability
from rayledger_query.revisions import RevisionHistory, revisions
from rayledger_query.times import readable
from rayledger_runtime.errors import UserError


@dataclass(frozen=True)
class History:
    name: str
    namespace: str
    revisions: Sequence[RevisionReport]
    """Oldest first."""
    specs: dict[int, Json] = field(default_factory=dict)
    """Masked, by revision. Only those that were read from their Secrets."""
    kept: frozenset[int] | None = None
    """The revisions that Kubernetes keeps whole. None if that is not known."""
    reliability: Reliability | None = None
    """Set if a ledger was read."""
    notes: Sequence[str] = ()
    gone: bool = False

    @property
    def serving(self) -> RevisionReport | None:
        """The one that has all the traffic, if that is known."""
        if self.gone or not self.revisions:
            return None
        latest = self.revisions[-1]
        if latest.restored_at:
            return self.numbered(latest.rollback_to)
        return latest if latest.serving_at and not latest.failure else None

    def numbered(self, number: int | None) -> RevisionReport | None:
        return next((each for each in reversed(self.revisions) if number and each.number == number), None)


def history_of(sources: Sources) -> History:
    if sources.only_ledger:
        return _of_ledger(revisions(sources.reader, sources.target))
    try:
        state = sources.live.read()
    except UserError as obstacle:
        # The ledger remembers a service that was deleted, and answers while the API server is down.
        target = sources.target_of(sources.live) if isinstance(obstacle, NotFound) else sources.target
        try:
            found = revisions(sources.reader, target)
        except UserError:
            if sources.server and not isinstance(obstacle, NotFound):
                raise
            raise obstacle from None
        return _of_ledger(found, f"This is from the ledger alone: {obstacle.problem}.")
    if state.managed is False:
        return _of_ledger(revisions(sources.reader_for_unmanaged(), sources.target_of(sources.live)))
    return _of_kubernetes(sources, state)


def _of_ledger(found: RevisionHistory, *notes: str) -> History:
    obj, remarks = found.object, [*notes, *found.notes]
    if obj.gone_at:
        remarks.append(f"{obj.ref} has been gone since {readable(obj.gone_at)}.")
    gone = obj.gone_at is not None
    return History(obj.name, obj.namespace, found.revisions, reliability=found.reliability, notes=remarks, gone=gone)


def _of_kubernetes(sources: Sources, state: ServiceState) -> History:
    live, notes = sources.live, []
    try:
        specs = _masked_specs(live, state)
    except Forbidden as refusal:
        specs = {}
        notes.append(f"The revisions' specs were not read: {refusal.problem}.")
    try:
        ledger = revisions(sources.reader, sources.target_of(live, state.service.uid))
    except UserError as error:
        ledger = None
        if sources.server or not isinstance(error, NoStore) or error.expected:
            notes.append(f"The ledger's figures are left out: {error.problem}.")
    others, reports = list(ledger.revisions) if ledger else [], []
    for revision in state.revisions.items:
        number, report = revision.number, RevisionReport.of(revision)
        # A record that was lost counts from 1 again, so the number alone does not tell revisions apart.
        alike = (each for each in others if each.number == number and each.generation <= revision.generation)
        if recorded := max(alike, key=lambda each: each.started_at, default=None):
            others.remove(recorded)
            added = {"position", "changes", "clusters", "shares"} | ({"requests"} if recorded.requests else set())
            report = report.model_copy(update={name: getattr(recorded, name) for name in added})
        if report.changes is None and number in specs and number - 1 in specs:
            report = report.model_copy(update={"changes": tuple(spec_changes(specs[number - 1], specs[number]))})
        reports.append(report)
    kept = frozenset(each.number for each in state.revisions.items if each.stored)
    ordered = sorted([*others, *reports], key=lambda each: (each.started_at, each.number or 0))
    reliability = ledger.reliability if ledger else None
    return History(live.name, live.namespace, ordered, specs, kept, reliability, notes)


def _masked_specs(live: LiveService, state: ServiceState) -> dict[int, Json]:
    key = secrets.token_bytes(32)
    stored = ((each.number, live.stored_spec(state.service, each)) for each in state.revisions.items if each.stored)
    return {number: _masked(spec, key) for number, spec in stored if spec}


def masked_changes(old: Json, new: Json) -> list[Change]:
    """Between two specs that are not masked yet."""
    key = secrets.token_bytes(32)
    return spec_changes(_masked(old, key), _masked(new, key))


def _masked(spec: Json, key: bytes) -> Json:
    """The key is thrown away, so a digest shows that a value has changed and confirms no guess."""
    return nested.mapping(mask({"kind": "RayService", "spec": dict(spec)}, key, everything=True), "spec")
