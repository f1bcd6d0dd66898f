"""Phrases that the rules share."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from rayledger_core.masking.output import OMITTED, outline
from rayledger_core.reports.timeline.text import COLOUR, brief, counted, duration, some
from rayledger_proto.base import Ref

__all__ = [
    "amounts",
    "apps",
    "brief",
    "clock",
    "counted",
    "duration",
    "error_line",
    "gist",
    "kubectl",
    "sentence",
    "some",
    "writer",
]

_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)\b[\w()]*: ?\S")
# Ray's C++ checks open with a request to report a bug, whatever the cause.
_PREAMBLE = re.compile(r"^.*(?:Status not OK|Check failed): ")
_COMPLAINT = re.compile(r"error|fail|fatal|panic|not found|no such|denied|cannot|refused", re.IGNORECASE)
_FRAME = re.compile(r'^  File "([^"]+)", (line \d+)', re.MULTILINE)


def clock(time: datetime) -> str:
    return f"{time:%H:%M:%S}Z"


def sentence(text: str) -> str:
    """Leaves the case of a first word that is a name."""
    first = text[:1].upper() if text.partition(" ")[0].isalpha() else text[:1]
    return first + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


def writer(manager: str) -> str:
    return f'Field manager "{manager}"' if manager else "Someone"


def apps(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    return f"app {quoted[0]}" if len(quoted) == 1 else f"apps {some(quoted)}"


def amounts(resources: Mapping[str, float]) -> str:
    return " and ".join(
        f"{amount / 2**30:.3g}Gi of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in sorted(resources.items())
    )


def error_line(text: str) -> str:
    """The line of a log or a traceback that is likeliest to name the fault."""
    lines = [line.strip() for line in COLOUR.sub("", text).splitlines() if line.strip()][::-1]
    for matches in (_EXCEPTION.match, _EXCEPTION.search, _COMPLAINT.search):
        if found := next((line for line in lines if matches(line[:1000])), None):
            return brief(_PREAMBLE.sub("", found), 240)
    return brief(lines[0], 240) if lines else ""


def gist(text: str, pick: Callable[[str], str] = error_line) -> str:
    """All that may be said of log data outside `Claim.output`: a line of its outline, and where that was raised."""
    kept = outline(text)
    line, frames = pick(kept), _FRAME.findall(kept)
    return f"{line} ({', '.join(frames[-1])})" if frames and _EXCEPTION.search(line) else line or OMITTED


def kubectl(verb: str, target: Ref, *flags: str) -> str:
    return " ".join(["kubectl", *(["-n", target.namespace] if target.namespace else []), verb, str(target), *flags])
