"""Finds the innermost error in a traceback, a status message or a log. All that it returns is log data."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from rayledger_core.kube.text import COLOUR, brief
from rayledger_core.masking.outlines import OMITTED, is_library, outline

LONGEST_ERROR = 500
LOG_WINDOW_SECONDS = 60
"""How long before a failure a line may have been logged, and still bear on it."""
_LONGEST_TEXT, _LONGEST_LINE = 64_000, 2000
_HALF_HOUR = 1800

_WORKER_PREFIX = re.compile(r"^\((?:[^()\n]{1,200} )?pid=\d+(?:, ip=[\w.:]+)?\) |^\((?:raylet|autoscaler[^)]*)\) ")
_FRAME = re.compile(r'\s*File "([^"]+)", (line \d+)')
_RAISED = re.compile(r"[\w.]*(?:Error|Exception)\b(?:\([\w.]+\))?(?:: ?\S|:?$)")
_ANY_CLASS = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z]\w*|gaierror|timeout|error)(?:\([\w.]+\))?(?:: |:?$)")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_IGNORED = re.compile(r"Exception ignored|Error in atexit|Error in sys\.excepthook")
# Exceptions that only pass on another, which is printed after or before them.
_WRAPPER = re.compile(
    r"RayTaskError|Traceback \(most recent call last\)|error raised in its creation task|RuntimeEnvSetupError"
    r"|Deploying application \S+ failed|Failed to update the deployments|RetryError|\bSystemExit|CancelledError"
    r"|Trials did not complete|TrainingFailedError|WorkerGroupError"
)
# Exceptions that report the death of another process, which may have said why.
_BEREAVED = re.compile(r"ActorDiedError|RayActorError|WorkerCrashedError|ActorUnavailableError|CalledProcessError")
_LOSS = re.compile(
    r"ActorDiedError|RayActorError|WorkerCrashedError|ActorUnavailableError|NodeDiedError|Object\w*(?:Lost|Fetch|Recon)"
    r"|OwnerDiedError|LocalRayletDiedError|GetTimeoutError|UnschedulableError|DeploymentUnavailableError"
    r"|Job supervisor actor|TrainingFailedError|TuneError|Trials did not complete"
    r"|actor is temporarily unavailable|GrpcUnavailable|connection error code 2"
)
_EXCEPTION_NAME = re.compile(r"(?:^|\.\.\. )(?:[\w.]*[a-z](?:Error|Exception)\b|Exception: |(?:[a-z_]+\.)+[A-Z]\w+: )")
_DETAILS = re.compile(
    r"The actor is dead because|The actor died because|Worker exit (?:type|detail)|Memory on the node|The actor never"
    r"|^\s*class_name: |^\s*(?:Ray|Python): \d|was started with:|^\s*(?:details|status) = "
)
_INSTALLER = re.compile(
    r"No matching distribution found|Could not open requirements file|Invalid requirement|conflicting dependencies"
    r"|No solution found when resolving|was not found in the package registry|Failed to (?:build|fetch|download):? `"
    r"|ResolvePackageNotFound|PackagesNotFoundError|EnvironmentNameNotFound|Could not install packages"
    r"|requires a different Python|No module named (?:pip|virtualenv|uv)\b"
)
_FATAL = re.compile(
    r"Check failed|Fatal Python error|^panic: |^Error: |: error: |command not found|: not found$|can't open file"
    r"|Segmentation fault|Illegal instruction|Bus error|\*\*\* SIG[A-Z]+ received|terminate called|what\(\): "
    r"|error while loading shared libraries|^\[[\d :,-]+ [CF] \d+ \d+\]|\b(?:PANIC|FATAL|CRITICAL)\b"
    r"|^(?:/[\w/]*/)?(?:ba)?sh: "
)
_MENTIONED = re.compile(r"\w(?:Error|Exception)\b[\w()]*: ?\S")
_COMPLAINT = re.compile(
    r"error|fail|fatal|panic|not found|no such|denied|cannot|can't|could not|couldn't|unable|refused|invalid|killed"
    r"|timed out|not permitted|read-only|no space|already in use|exceed|mismatch|must be|\bERR\b",
    re.IGNORECASE,
)
_ROUTINE = re.compile(
    r"^.{0,40}?\b(?:INFO|DEBUG|SUCC|VINFO)\b|^\[[\d :,-]+ [ID] \d+ \d+\]|^[ID]\d{4} |\w+Warning: |warnings\.warn"
)
# Ray's advice and headings, which are the same whatever went wrong.
_STOCK = re.compile(
    r"Job entrypoint command failed|runtime_env setup failed|Failed to set up runtime env|deployment failed to start"
    r"|Failed to update the deployments|A replica's health check failed|Deploying app.* failed|Try '.*--help'"
    r"|Remaining processes will be killed|Some Ray subprocesses exited|Job '.*' failed|are UNHEALTHY"
)
# Ray's C++ checks open with a request to report a bug, whatever the cause.
_PREAMBLE = re.compile(r"^.*(?:Status not OK|Check failed): ")
_STAMP = re.compile(r"^.{0,12}?\d{4}-\d\d-\d\d[ T]\d\d:(\d\d):(\d\d)")


@dataclass(frozen=True)
class Error:
    inner: tuple[str, ...]
    """The lines of the error that came first."""
    outer: tuple[str, ...] = ()
    """Those of the error that it ended as, if that says something more."""
    place: str = ""
    """The last file and line of the user's own code in its traceback, if there is any."""

    @property
    def line(self) -> str:
        parts = (" ".join(lines) for lines in (self.inner, self.outer) if lines)
        return " -> ".join(brief(_PREAMBLE.sub("", part), LONGEST_ERROR) for part in parts)

    @property
    def outline(self) -> str:
        """What may be said of it outside `Claim.output`. It is empty if nothing may."""
        inner, outer = (
            tuple(kept for kept in map(outline, lines) if kept not in ("", OMITTED))
            for lines in (self.inner, self.outer)
        )
        line = Error(inner, outer).line
        return f"{line} ({self.place})" if line and self.place else line


@dataclass
class _Raised:
    index: int
    frames: list[tuple[str, str]] = field(default_factory=list)


@lru_cache(maxsize=256)
def innermost_error(text: str) -> Error | None:
    """None if no line of the text complains of anything."""
    lines = _lines(text)
    chains = _chains(lines)
    if installer := [
        line.strip() for line in lines[chains[-1][-1].index if chains else 0 :] if _INSTALLER.search(line)
    ]:
        return Error(tuple(dict.fromkeys(installer))[-2:])
    if not chains:
        return _complaint(lines, _FATAL, _MENTIONED, _COMPLAINT)
    telling = [[each for each in chain if not _WRAPPER.search(lines[each.index])] for chain in chains]
    if (chain := next(filter(None, reversed(telling)), None)) is None:
        last = chains[-1][-1]
        return _complaint(lines[last.index + 1 :], _FATAL, _MENTIONED, _COMPLAINT) or Error(
            _message(lines, last), place=_place([last])
        )
    inner, outer = _message(lines, chain[0]), _message(lines, chain[-1])
    if chain[-1].frames and len(outer) == 1:
        outer += _rest_of_message(text, outer[0])
        inner = outer if len(chain) == 1 else inner
    if _BEREAVED.search(inner[0]) and (last_words := _complaint(lines[: chain[0].index], _FATAL)):
        return Error(last_words.inner, outer, _place(chain))
    return Error(inner, () if outer == inner else outer, _place(chain))


def names_a_fault(text: str) -> bool:
    """Whether it has an exception or a fatal error, and not merely a word of complaint."""
    lines = error.inner if (error := innermost_error(text)) else ()
    return any(pattern.search(line) for line in lines for pattern in (_FATAL, _MENTIONED, _INSTALLER, _EXCEPTION_NAME))


def reports_a_loss(text: str) -> bool:
    """Whether its error only says that another process, or a node, went away."""
    error = innermost_error(text)
    return error is not None and _LOSS.search(error.inner[0]) is not None


def bearing_on_failure(log: str, failed_at: datetime | None = None) -> str:
    """The part of a log that may say why its process failed, or nothing. Routine and old lines are left out."""
    lines = _lines(log)
    if failed_at:
        old = (index for index in reversed(range(len(lines))) if _is_old(lines[index], failed_at))
        lines = lines[next(old, -1) + 1 :]
    recent = "\n".join(line for line in lines if not _ROUTINE.search(line))
    return recent if innermost_error(recent) else ""


def _is_old(line: str, failed_at: datetime) -> bool:
    """Logs are in the container's time zone, which is not known, so only the time within the half hour counts."""
    if not (stamp := _STAMP.match(line)):
        return False
    age = (failed_at.minute * 60 + failed_at.second - int(stamp[1]) * 60 - int(stamp[2])) % _HALF_HOUR
    return LOG_WINDOW_SECONDS < age < _HALF_HOUR - LOG_WINDOW_SECONDS


def _lines(text: str) -> list[str]:
    lines = (line[:_LONGEST_LINE].rstrip() for line in COLOUR.sub("", text[-_LONGEST_TEXT:]).splitlines())
    return [_WORKER_PREFIX.sub("", line) for line in lines if line]


def _chains(lines: list[str]) -> list[list[_Raised]]:
    """The exceptions, with those that led to one another grouped, the first first."""
    chains: list[list[_Raised]] = []
    frames: list[tuple[str, str]] = []
    chained = ignored = False
    for index, line in enumerate(lines):
        if frame := _FRAME.match(line):
            frames.append((frame[1], frame[2]))
        elif _CHAINED.search(line):
            chained = True
        elif _IGNORED.match(line):
            ignored = True
        elif _ANY_CLASS.match(line) if frames else _RAISED.match(line.lstrip()) and not line.startswith("Error"):
            if not ignored:
                chains += [] if chained and chains else [[]]
                chains[-1].append(_Raised(index, frames))
            # What a wrapper passes on follows it, and belongs to the same chain.
            frames, chained, ignored = [], not ignored and bool(_WRAPPER.search(line)), False
    return chains


def _message(lines: list[str], raised: _Raised) -> tuple[str, ...]:
    """The exception's line, and those after it that hold the substance of its message."""
    first, rest = lines[raised.index].strip(), lines[raised.index + 1 : raised.index + 14]
    end = next((at for at, line in enumerate(rest) if _ends_message(line)), len(rest))
    more = [line for line in rest[:end] if _DETAILS.search(line)]
    if not more and (first.endswith(":") or "validation error" in first):
        more = rest[:end][:2]
    return (first, *(line.strip() for line in more[:6]))


def _rest_of_message(text: str, first: str) -> tuple[str, ...]:
    """A message of several lines is known to be one only if the text ends with it."""
    rest = COLOUR.sub("", text[-_LONGEST_LINE:]).rpartition(f"\n{first}\n")
    lines = [line.strip() for line in rest[2].splitlines() if line.strip()] if rest[1] else []
    foreign = any(_ends_message(line) or _ROUTINE.search(line) or line.startswith(("(", "[", "-")) for line in lines)
    return () if foreign or len(lines) > 8 else tuple(lines[:4])


def _ends_message(line: str) -> bool:
    return bool(_FRAME.match(line) or _CHAINED.search(line) or _STAMP.match(line) or line.startswith("Traceback"))


def _place(chain: list[_Raised]) -> str:
    own = (frame for raised in chain for frame in reversed(raised.frames) if not is_library(frame[0]))
    path, line = next(own, ("", ""))
    # Only a frame that an outline keeps is safe to name.
    kept = _FRAME.match(outline(f'File "{path}", {line}'))
    return f"{kept[1].rpartition('/')[2]}, {line}" if kept else ""


def _complaint(lines: list[str], *patterns: re.Pattern[str]) -> Error | None:
    telling = [line.strip() for line in reversed(lines) if not (_ROUTINE.search(line) or _FRAME.match(line))]
    for pattern in patterns:
        found = (line for line in telling if pattern.search(line))
        if line := next((line for line in found if pattern is _MENTIONED or not _STOCK.search(line)), ""):
            return Error((line,))
    return None
