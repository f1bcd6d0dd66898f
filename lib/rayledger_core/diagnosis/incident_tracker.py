"""Turns findings into incidents, and decides when each opens, changes and is resolved."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from rayledger_core.diagnosis.context import incident_key
from rayledger_core.diagnosis.findings import SEVERITIES, Finding
from rayledger_core.diagnosis.kinds import kind_of
from rayledger_core.diagnosis.recovery import Doubt
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.kube.digests import digest
from rayledger_core.state import View
from rayledger_core.state.history import SHARED
from rayledger_proto.base import Json, Ref
from rayledger_proto.incidents import CLAIM_FIELDS, Incident

IncidentChange = tuple[Literal["opened", "updated", "resolved"], Incident]

RUNBOOK = "docs/runbook.md"
MAX_AFFECTED = 200
REPEAT_WINDOW = timedelta(minutes=5)
"""An incident that returns this soon after it recovered is a repeat."""
FLAPPING_REPEATS = 2
"""After this many repeats, an incident stays open until no rule has found it for a whole `REPEAT_WINDOW`."""


@dataclass
class IncidentTracker:
    """The incidents of one owner, or of one global rule, before and after one evaluation."""

    view: View
    now: datetime
    timer: Timer
    before: dict[str, Incident]
    owner: Ref | None
    """None for a shared incident."""
    shared: dict[str, Incident] = field(default_factory=dict)
    """The open shared incidents, by key."""
    after: dict[str, Incident] = field(default_factory=dict)
    doubt: Callable[[Incident], Doubt | None] = lambda _: None
    """Why an incident that no rule finds any more cannot be said to have recovered."""
    with_requests: Callable[[Incident, Incident | None], Incident] = lambda incident, _: incident
    """Adds the request figures to an incident, given its last version."""

    def record(self, finding: Finding) -> None:
        """A cause must be recorded before its effects."""
        key = finding.kind.key(self.owner.uid if self.owner else SHARED, finding.detail)
        if key not in self.after:
            self.after[key] = self._incident(key, finding)

    def keep(self, incident: Incident) -> None:
        self.after.setdefault(incident.key, incident)

    def finish(
        self, *, owner_gone: bool, root_cause: str = "", folded: dict[str, str] | None = None
    ) -> list[IncidentChange]:
        """Ends what was neither recorded nor kept.

        A critical incident is superseded by the one with the key `root_cause`, and one in `folded` by that given there.
        """
        found, endings = dict(self.after), list[IncidentChange]()
        for key, incident in sorted(self.before.items()):
            if key not in found:
                named = (folded or {}).get(key) or (root_cause if incident.severity == "critical" else "")
                endings += self._end(incident, owner_gone, (self.shared | self.after).get(named), found)
        self.after = {key: self.with_requests(each, self.before.get(key)) for key, each in self.after.items()}
        return [*self._opened_or_updated(), *endings]

    def supersede_all(self, successor: Incident) -> list[IncidentChange]:
        """Resolves every incident, for an owner that can no longer be observed."""
        return [self._resolved(each, "superseded", successor) for _, each in sorted(self.before.items())]

    def _incident(self, key: str, finding: Finding) -> Incident:
        old, ending = self.before.get(key), self.view.history.recently_resolved.get(key)
        repeat = ending if ending and self.now - ending.at < REPEAT_WINDOW else None
        id = old.id if old else digest([key, self.now.isoformat()])[:12]
        owner = old.owner if old else self.owner or finding.owner
        assert owner
        obj, cause = self.view.objects.get(owner.uid), (self.shared | self.after).get(finding.follows)
        if old and old.peak == "critical" and finding.severity != "critical":
            # The outage is over but its cause is not, so the incident keeps the outage's impact.
            finding = replace(finding, impact=(*(claim for claim in old.impact if claim.at), *finding.impact))
        claims = [claim for name in CLAIM_FIELDS for claim in getattr(finding, name)]
        fields = {name: value for name, value in vars(finding).items() if name in Incident.model_fields}
        return Incident.model_validate(
            fields
            | {
                "id": id,
                "kind": finding.kind.name,
                "output_separated": True,
                "key": key,
                "episode": old.episode if old else repeat.episode if repeat else self._continued(finding) or id,
                "repeats": old.repeats + bool(old.quiet_since) if old else repeat.repeats + 1 if repeat else 0,
                "owner": owner,
                "labels": obj.labels if obj and owner.kind != "Node" else {},
                "shared": self.owner is None,
                "affected": tuple(dict.fromkeys(finding.affected))[:MAX_AFFECTED],
                "peak": max(finding.severity, old.peak or old.severity if old else "info", key=SEVERITIES.index),
                "since": min(finding.since, old.since) if old and old.since else finding.since,
                "opened_at": old.opened_at if old else self.now,
                "runbook": f"{RUNBOOK}#{finding.kind.name.lower()}",
                "caused_by": cause.id if cause else None,
                "evidence": sorted({position for claim in claims for position in claim.evidence}),
            }
        )

    def _continued(self, finding: Finding) -> str:
        keys = (incident_key(kind, self.owner.uid, "") for kind in finding.kind.continues if self.owner)
        endings = filter(None, map(self.view.history.recently_resolved.get, keys))
        return next((each.episode for each in endings if each.at >= finding.since), "")

    def _end(
        self, incident: Incident, gone: bool, named: Incident | None, found: dict[str, Incident]
    ) -> Iterator[IncidentChange]:
        doubt = None if gone or named else self.doubt(incident)
        successor = None if gone else named or self._successor(incident, found, doubt)
        if doubt and not successor:
            held = {"progress": (doubt.claim,), "stuck": (), "awaits_recovery": True}
            self.after[incident.key] = incident.model_copy(update=held) if doubt.claim else incident
            return
        if incident.awaits_recovery:
            incident = incident.model_copy(update={"progress": (), "awaits_recovery": False})
        if not (gone or successor) and incident.repeats >= FLAPPING_REPEATS:
            quiet_since = incident.quiet_since or self.now
            if not self.timer.passed(quiet_since, REPEAT_WINDOW.total_seconds()):
                self.after[incident.key] = incident.model_copy(update={"quiet_since": quiet_since, "stuck": ()})
                return
        if successor and successor.key in self.after and successor.key not in self.before:
            self.after[successor.key] = successor.model_copy(update={"episode": incident.episode})
        yield self._resolved(incident, "deleted" if gone else "superseded" if successor else "recovered", successor)

    def _resolved(self, incident: Incident, ending: str, successor: Incident | None) -> IncidentChange:
        outcome = {
            "state": "resolved",
            "resolved_at": self.now,
            "severity": incident.peak or incident.severity,
            "ending": ending,
            "superseded_by": successor.id if successor else None,
        }
        peak = self.view.history.peaks.get(incident.key, incident)
        resolved = peak.model_copy(update=outcome | {"peak": incident.peak, "repeats": incident.repeats})
        return "resolved", self.with_requests(resolved, incident)

    def _successor(self, incident: Incident, found: dict[str, Incident], doubt: Doubt | None) -> Incident | None:
        if incident.severity == "critical":
            return None
        opened = [each for key, each in found.items() if key not in self.before]
        later = [each for each in found.values() if each.opened_at >= incident.opened_at] if doubt else opened
        # A job's failure supersedes every fault of that attempt, even of pods that the failure does not name.
        if failure := next((each for each in later if each.blame), None):
            return failure
        # Signs that merely aged out are still the best account there is, until the spec changes.
        if doubt and not doubt.edited:
            later = [each for each in opened if not kind_of(each).last_resort]
            later = [each for each in later if doubt.about_pods or all(ref.kind != "Pod" for ref in each.affected)]
        related = (each for each in later if set(each.affected) & set(incident.affected))
        return next((each for each in related if each.severity != "info"), None)

    def _opened_or_updated(self) -> Iterator[IncidentChange]:
        for key, incident in self.after.items():
            if key not in self.before:
                yield "opened", incident
            elif incident is not self.before[key] and _content(incident) != _content(self.before[key]):
                yield "updated", incident


def _content(incident: Incident) -> Json:
    """What counts as a change. The same facts with later evidence do not."""
    of_claims: Json = {name: {"__all__": {"evidence"}} for name in CLAIM_FIELDS}
    return incident.model_dump(exclude=of_claims | {"evidence": True, "output_separated": True})
