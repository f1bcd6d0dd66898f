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
    """From the first failure, until the first answer to a request sent after the last.

    A request fails when it is sent, and a stream when it is cut. With no such answer it lasts as long as the run.
    """
    failures = [each.ended if each.cut else each.sent for each in results if each.error]
    if not failures:
        return None
    last = max(failures)
    answered = [each.ended for each in results if not each.error and each.sent > last]
    return min(failures), min(answered, default=max(each.ended for each in results))


def has_served(results: list[Result], seconds: float) -> bool:
    """Whether no request has failed for that long."""
    span = outage(results)
    return span is None or max(each.ended for each in results) - span[1] >= seconds


def failed_percent(results: list[Result], span: tuple[float, float]) -> float:
    during = [each for each in results if span[0] <= each.sent < span[1]]
    return 100 * sum(bool(each.error) for each in during) / max(1, len(during))
