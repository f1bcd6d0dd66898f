"""Reads what earlier releases stored only as sentences. `JobFailure` reads its own, a layer down."""

from typing import Any

from rayledger_core.diagnosis.text import outline_line
from rayledger_core.kube.text import sentence
from rayledger_proto.incidents import Claim, Incident
from rayledger_proto.probes import HeadProbed


def was_not_found(probe: HeadProbed) -> bool:
    """Whether Ray answered 404. An old event has that only in its message."""
    return probe.http_status == 404 or probe.message.startswith("Ray answered 404 ")


def without_quotations(incident: Incident, *, may_quote_logs: bool) -> dict[str, Any]:
    """The changes that upcast an incident which was stored before claims had `output`.

    Nothing marks a quotation in such an incident, so every text is dropped that could be one.
    """
    # A claim in `stuck` can repeat the summary of an incident of any other kind.
    changes: dict[str, Any] = {"stuck": tuple(each for each in incident.stuck if not each.seen)}
    if may_quote_logs:
        changes["cause"] = tuple(each for each in incident.cause if not _may_be_quotation(incident, each))
    if incident.kind == "ServeAppFailed":
        changes["summary"] = sentence(f"A Serve app or its config failed: {outline_line(incident.summary)}")
    return changes


def _may_be_quotation(incident: Incident, claim: Claim) -> bool:
    """A quotation is seen and cites its source. It has no time, unless it is from Ray's memory monitor."""
    return claim.seen and bool(claim.evidence) and (claim.at is None or incident.key.endswith("/monitor"))
