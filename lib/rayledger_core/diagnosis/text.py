"""Phrases that the rules share."""

import re
from collections.abc import Callable, Iterable, Mapping

from rayledger_core.kube.text import COLOUR, brief, counted, some
from rayledger_core.masking.outlines import OMITTED, outline
from rayledger_core.state import KubeObject
from rayledger_proto.base import Ref

_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)\b[\w()]*: ?\S")
# Ray's C++ checks open with a request to report a bug, whatever the cause.
_PREAMBLE = re.compile(r"^.*(?:Status not OK|Check failed): ")
_COMPLAINT = re.compile(r"error|fail|fatal|panic|not found|no such|denied|cannot|refused", re.IGNORECASE)
_FRAME = re.compile(r'^  File "([^"]+)", (line \d+)', re.MULTILINE)


def name_writer(manager: str) -> str:
    return f'Field manager "{manager}"' if manager else "Someone"


def name_apps(names: Iterable[str]) -> str:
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


def outline_line(text: str, pick: Callable[[str], str] = error_line) -> str:
    """What may be said of log data outside `Claim.output`: a line of its outline, and where that was raised."""
    kept = outline(text)
    line, frames = pick(kept), _FRAME.findall(kept)
    return f"{line} ({', '.join(frames[-1])})" if frames and _EXCEPTION.search(line) else line or OMITTED


def kubectl(verb: str, target: Ref, *flags: str) -> str:
    return " ".join(["kubectl", *(["-n", target.namespace] if target.namespace else []), verb, str(target), *flags])


def timeline_command(target: Ref, *flags: str) -> str:
    return " ".join([f"rayledger timeline {target} -n {target.namespace}", *flags])


def qualified_names(objects: Iterable[KubeObject]) -> list[str]:
    return [f"{each.ref.namespace}/{each.ref}" for each in objects]


def name_workers(pods: Iterable[KubeObject | Ref]) -> str:
    names = list(dict.fromkeys(pod.name for pod in pods))
    return f"worker {names[0]}" if len(names) == 1 else f"{counted(len(names), 'worker')} ({some(names, 2)})"
