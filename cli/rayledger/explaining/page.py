"""An answer, laid out for someone who has just been woken."""

import shutil
import textwrap
from collections.abc import Iterable
from datetime import datetime

from rayledger.explaining.answers import Answer, dated
from rayledger.explaining.incidents import began
from rayledger.terminal import Colour, say
from rayledger_core.diagnosis.text import clock, duration, sentence, some
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim, Incident

LABEL = 11
MARK = len("  inferred")
COLOURS: dict[str, Colour] = {
    "DOWN": "red",
    "OK": "green",
    "RECOVERED": "green",
    "WARNING": "yellow",
    "UNCONFIRMED": "yellow",
    "UNKNOWN": "yellow",
}
EVIDENCE_SHOWN = 3


def show(answer: Answer) -> None:
    trouble = any(each.state == "open" and each.severity != "info" for each in answer.told)
    answer.trust.say()
    source = f"cluster {answer.trust.cluster_name}   {answer.source}"
    if answer.condition and not trouble:
        _headline(answer.condition.word, _named(answer.about), source)
        _claims("State", answer.condition.facts)
        _lines("Not seen", answer.condition.not_allowed)
        source = ""
    for incident in answer.told:
        if not source:
            say()
        _incident(answer, incident, source)
        source = ""
    if answer.told:
        say()
    _lines("Gaps", answer.gaps)
    _lines("Earlier" if answer.condition else "Related", map(_one_line, answer.others))
    if answer.has_history:
        _command("More", f"rayledger timeline {_named(answer.about)} --since {_reach(answer)}")
    else:
        _lines("History", ["None: no store answers. `rayledger run` records what happens from now on."])


def _incident(answer: Answer, incident: Incident, source: str) -> None:
    word, is_open = _word(incident), incident.state == "open"
    lasted = duration((incident.resolved_at or answer.at) - began(incident))
    title = f"{incident.kind} {incident.id}" if answer.has_history else incident.kind
    _headline(f"{word} {lasted}" if is_open else f"{word} after {lasted}", _named(incident.owner), title, source)
    _lines("Summary", [incident.summary])
    _claims("Impact", incident.impact)
    _claims("Cause", incident.cause)
    _claims("Stuck" if is_open else "Was stuck", incident.stuck)
    _claims("Now" if is_open else "Then", incident.progress)
    _claims("Effects", incident.effects)
    _lines("Course", _course(incident))
    _lines("Ruled out", [sentence(", ".join(incident.ruled_out))] if incident.ruled_out else [])
    _lines("Unknown", incident.unknown)
    _lines("Not seen", incident.not_allowed)
    if is_open:
        _lines("Fix now", [incident.remedy], "bold")
        _command("", incident.command)
    _lines("Prevent", filter(None, [incident.prevention]))
    if answer.has_history:
        _lines("Evidence", filter(None, [some(map(str, incident.evidence), EVIDENCE_SHOWN, " ")]), "dim")
    _command("Runbook", incident.runbook)


def _word(incident: Incident) -> str:
    if incident.ending:
        return {"recovered": "RECOVERED", "deleted": "ENDED", "superseded": "SUPERSEDED"}[incident.ending]
    if incident.quiet_since:
        return "FLAPPING"
    return {"critical": "DOWN", "warning": "WARNING", "info": "NOTE"}[incident.severity]


def _course(incident: Incident) -> list[str]:
    lines = []
    if incident.caused_by:
        lines.append(f"It follows from incident {incident.caused_by}.")
    if incident.repeats:
        lines.append(f"It has come back soon after recovering, {incident.repeats} in a row since {incident.episode}.")
    if incident.quiet_since and incident.state == "open":
        lines.append(f"Its signs have been gone since {clock(incident.quiet_since)}.")
    if incident.resolved_at:
        endings = {"recovered": "it recovered", "deleted": "the object was deleted or suspended"}
        how = endings.get(incident.ending or "", f"incident {incident.superseded_by} took its place")
        lines.append(f"Began {dated(began(incident))}, {incident.severity}. At {clock(incident.resolved_at)} {how}.")
    return lines


def _one_line(incident: Incident) -> str:
    return f"{incident.id}  {dated(began(incident))}  {incident.kind} ({incident.ending or 'open'})"


def _named(ref: Ref) -> str:
    return f"{ref} -n {ref.namespace}" if ref.namespace else str(ref)


def _reach(answer: Answer) -> str:
    """Far enough back to show what led up to the earliest incident."""
    earliest = min(map(began, answer.told), default=answer.at)
    recent = (answer.trust.now - earliest).total_seconds() < 20 * 60
    return "30m" if recent else datetime.fromtimestamp(earliest.timestamp() - 600, earliest.tzinfo).strftime("%FT%TZ")


def _headline(word: str, *parts: str) -> None:
    say("   ".join(filter(None, (word, *parts))), COLOURS.get(word.split()[0], "bold"))


def _claims(label: str, claims: Iterable[Claim]) -> None:
    width = _width()
    for claim in claims:
        *lines, last = _wrap(claim.text, width)
        for line in (*lines, f"{last:<{width}}  {'seen' if claim.seen else 'inferred'}"):
            say(f"{label:<{LABEL}}{line}")
            label = ""
        for line in (line for each in claim.output.splitlines() for line in _wrap(each, width - 2)):
            say(f"{'':<{LABEL}}> {line}")


def _lines(label: str, texts: Iterable[str], colour: Colour | None = None) -> None:
    for line in (line for text in texts for line in _wrap(text, _width() + MARK)):
        say(f"{label:<{LABEL}}{line}", colour)
        label = ""


def _command(label: str, text: str) -> None:
    """Never wrapped, so that it can be pasted."""
    if text:
        say(f"{label:<{LABEL}}{text}")


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False) or [""]


def _width() -> int:
    return max(40, min(shutil.get_terminal_size((120, 24)).columns, 200) - LABEL - MARK - 1)
