"""Figures about what the steady client got."""

from tests.support.steady_client import KEPT, STREAM, Result


def counts(results: list[Result]) -> dict[str, float]:
    return {
        "requests": len(results),
        "failed requests": sum(bool(each.error) and not each.cut for each in results),
        "of those, on kept connections": sum(bool(each.error) and each.kind == KEPT for each in results),
        "whole streams": sum(not each.error and each.kind == STREAM for each in results),
        "cut streams": sum(each.cut for each in results),
    }


def outage(results: list[Result]) -> tuple[float, float] | None:
    """From when the first failed request was sent, until the first answer to one sent after the last that failed.

    With no such answer it lasts as long as the run. A stream that was cut counts from the moment of the cut, and
    only for the start, since others may be served while it is still open.
    """
    failed = [each for each in results if each.error and not each.cut]
    if not failed:
        return None
    began = min(each.ended if each.cut else each.sent for each in results if each.error)
    last = max(each.sent for each in failed)
    answered = [each.ended for each in results if not each.error and each.sent > last]
    return began, min(answered, default=max(each.ended for each in results))


def has_served(results: list[Result], seconds: float) -> bool:
    """Whether requests have failed, and then none for that long."""
    span = outage(results)
    return span is not None and max(each.ended for each in results) - span[1] >= seconds


def failed_percent(results: list[Result], span: tuple[float, float]) -> float:
    during = [each for each in results if span[0] <= each.sent < span[1]]
    return 100 * sum(bool(each.error) for each in during) / len(during)
