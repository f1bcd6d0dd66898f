"""Phrases that the rules share."""

from collections.abc import Callable, Iterable

from rayledger_core.kube.text import COLOUR, brief, counted, some
from rayledger_core.masking.outlines import OMITTED, outline
from rayledger_core.ray.errors import LONGEST_ERROR, innermost_error
from rayledger_core.state import KubeObject
from rayledger_proto.base import Ref


def name_writer(manager: str) -> str:
    return f'Field manager "{manager}"' if manager else "Someone"


def name_apps(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    return f"app {quoted[0]}" if len(quoted) == 1 else f"apps {some(quoted)}"


def error_line(text: str) -> str:
    """The innermost error of a traceback or a message, or else its last line. For a log, see `bearing_on_failure`."""
    if error := innermost_error(text):
        return error.line
    return brief(COLOUR.sub("", text).strip().rpartition("\n")[2], LONGEST_ERROR)


def outline_line(text: str, pick: Callable[[str], str] = error_line) -> str:
    """What may be said of log data outside `Claim.output`: a line of its outline, and where that was raised."""
    error = innermost_error(text)
    if error and pick is error_line:
        return error.outline or OMITTED
    line = pick(outline(text)) or OMITTED
    return f"{line} ({error.place})" if error and error.place else line


def kubectl(verb: str, target: Ref, *flags: str) -> str:
    return " ".join(["kubectl", *(["-n", target.namespace] if target.namespace else []), verb, str(target), *flags])


def timeline_command(target: Ref, *flags: str) -> str:
    return " ".join([f"rayledger timeline {target} -n {target.namespace}", *flags])


def rollout_command(verb: str, target: Ref) -> str:
    return f"rayledger rollout {verb} {target} -n {target.namespace}"


def qualified_names(objects: Iterable[KubeObject]) -> list[str]:
    return [f"{each.ref.namespace}/{each.ref}" for each in objects]


def name_workers(pods: Iterable[KubeObject | Ref]) -> str:
    names = list(dict.fromkeys(pod.name for pod in pods))
    return f"worker {names[0]}" if len(names) == 1 else f"{counted(len(names), 'worker')} ({some(names, 2)})"
