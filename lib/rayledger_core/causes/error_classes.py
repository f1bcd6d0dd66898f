"""Reads what an error comes down to. Only outlines are matched, so a conclusion reveals no log data."""

import re
from dataclasses import dataclass

from rayledger_core.causes.error_families import family_of
from rayledger_core.kube.text import COLOUR
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.model.retries import FailureCause
from rayledger_proto.incidents import Blame


@dataclass(frozen=True)
class Cause:
    """What an error comes down to. It is an inference."""

    why: str
    """A clause, such as `a disk is full`."""
    remedy: str
    blame: Blame = "unknown"
    setting: str = ""
    """A sentence on what the spec says that bears on it."""
    whose: str = ""
    """Where the fault lies, if that can be said more exactly than by `blame`."""
    exact: bool = True
    """False if it goes only by the error's family or type, so that the spec's fields are still worth searching."""
    retried_as: FailureCause | None = None
    """Set where `blame` would mislead a retry: a pod's settings or limits fail the next attempt in the same way."""

    @property
    def counts_as(self) -> FailureCause:
        return self.retried_as or self.blame


LAST_LINES = 5
_EXCEPTION = re.compile(
    r"(?:(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Exit|Interrupt)|(?:[a-z_]\w*\.)+[A-Z]\w*(?=: ))(?:\(\w+\))?(?=:|$)"
)
# Ray forwards the lines of other processes to the driver's log, with such a prefix.
_FORWARDED = re.compile(r"\((?:raylet|autoscaler|gcs_server|[^()\n]{0,200}pid=\d)")

UNRESOLVED = r"name or service not known|failure in name resolution|gaierror|no such host"
UNREACHABLE = (
    r"network is unreachable|no route to host|connection (refused|reset|timed out)|Max retries exceeded"
    r"|Connect(ion)?\w*(Error|Timeout)|URLError"
)
NO_AGENT = r"No available agent|Agent info not found"


def final_error(log: str) -> str:
    """A log from its last exception on, or else its last lines. What came before did not end the process."""
    lines = [line for line in COLOUR.sub("", log).splitlines() if line.strip()]
    last = next((at for at in reversed(range(len(lines))) if _EXCEPTION.match(lines[at])), None)
    if last is None:
        return "\n".join(lines[-LAST_LINES:])
    return "\n".join(line for line in lines[last:] if not _FORWARDED.match(line))


def is_exception(error: str) -> bool:
    return _EXCEPTION.match(error) is not None


def exception_type(error: str) -> str:
    """The class that a final error begins with, without its module. Empty unless an outline keeps it."""
    found = _EXCEPTION.match(outline(error))
    return found[0].rpartition(".")[2] if found else ""


def mentions(pattern: str, text: str) -> bool:
    """Whether the outline of some log data matches. `masking.outlines` must keep every phrase of the pattern."""
    return re.search(pattern, outline(text), re.IGNORECASE) is not None


def by_family(error: str) -> Cause | None:
    if (family := family_of(error)) is None:
        return None
    first, _, rest = family.meaning.removesuffix(".").partition(" ")
    why = f"{first if first.startswith(('Ray', 'GCS', 'TLS', 'Python')) else first.lower()} {rest}"
    whose = "most likely how the pod is set up" * family.of_platform
    return Cause(why, family.remedy, whose=whose, exact=False, retried_as="memory" if family.of_memory else None)
