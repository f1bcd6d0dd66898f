"""Runs today's rules over a recording, and grades what `why` would lead with against the case's label."""

import re
from dataclasses import dataclass
from datetime import timedelta

from rayledger_query.incidents import by_urgency
from tests.corpus import storage
from tests.support.recordings import Rounds

GRADES = ("right", "partial", "silent", "wrong", "false page")
SYMPTOMS = {
    "JobFailed",
    "RequestsFailing",
    "RequestsHanging",
    "ServeAppFailed",
    "ServeRegressed",
    "Unexplained",
    "UpgradeStalled",
}
"""Kinds whose name claims no cause, so that only their text can be wrong."""


@dataclass(frozen=True)
class Result:
    grade: str
    reason: str = ""
    stated_as_seen: bool = False
    """Of a wrong cause."""
    seconds: float | None = None
    """From the fault to the first incident, where the case marks its start."""


def run_rules(case, mode):
    recording, rounds = storage.load(case, mode), Rounds()
    for event in recording.events:
        rounds.feed(event)
    rounds.advance(recording.until + timedelta(hours=case.idle_hours))
    return recording, rounds


def in_reading_order(incidents):
    """As `why` shows them: the open ones, and if none of those is serious, the last serious one that ended."""
    shown = by_urgency(each for each in incidents if each.state == "open")
    ended = sorted((each for each in incidents if each.resolved_at), key=lambda each: each.resolved_at, reverse=True)
    if all(each.severity == "info" for each in shown):
        shown += [each for each in ended if each.severity != "info"][:1]
    return shown


def grade(case, mode):
    recording, rounds = run_rules(case, mode)
    paged = [each.kind for each in rounds.incidents if "critical" in (each.severity, each.peak)]
    # What ended before the fault began, such as a start that a busy machine held up, is no answer to it.
    start = recording.fault_at
    incidents = [each for each in rounds.incidents if not (start and each.resolved_at and each.resolved_at < start)]
    if case.is_failure and (wrong := next(filter(None, (_wrong(case, each) for each in incidents)), None)):
        return wrong
    if paged and case.pages is False:
        return Result("false page", ", ".join(paged))
    if not case.is_failure:
        return Result("right", ", ".join(f"{each.severity} {each.kind}" for each in incidents))
    if not (shown := in_reading_order(incidents)):
        return Result("silent")
    delays = [(each.opened_at - start).total_seconds() for each in incidents if start and each.opened_at >= start]
    lacking = [f"/{each}/" for each in case.says if not re.search(each, _answer(shown[0]), re.IGNORECASE)]
    lacking += ["a page"] if case.pages and not paged else []
    reason = f"{shown[0].kind} lacks {' and '.join(lacking)}" if lacking else shown[0].kind
    return Result("partial" if lacking else "right", reason, seconds=min(delays, default=None))


def _answer(incident):
    """Of the suspects only the first counts, so that listing everything earns nothing."""
    claims = (*incident.impact, *incident.cause, *incident.stuck, *getattr(incident, "suspects", ())[:1])
    return "\n".join([incident.summary, *(f"{each.text} {each.output}" for each in claims), incident.remedy])


def _wrong(case, incident):
    if incident.severity != "info" and incident.kind not in {*case.kinds, *SYMPTOMS}:
        return Result("wrong", f"{incident.kind}: {incident.summary}", stated_as_seen=True)
    if case.blame and incident.blame not in (None, "unknown", case.blame):
        return Result("wrong", f"{incident.kind} blames the {incident.blame}", stated_as_seen=True)
    texts = [(incident.summary, True), *((each.text, each.seen) for each in incident.cause), (incident.remedy, False)]
    for text, seen in sorted(texts, key=lambda each: not each[1]):
        if any(re.search(pattern, text, re.IGNORECASE) for pattern in case.never):
            return Result("wrong", f"{incident.kind}: {text}", stated_as_seen=seen)
    return None
