"""The request figures among the facts that `rayledger why` lists."""

from collections.abc import Iterator

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.requests import Requests
from rayledger_core.kube.text import clock, counted, sentence, some
from rayledger_core.ray.requests import describe
from rayledger_proto.incidents import Claim

APPS_SHOWN = 10


def request_facts(owner: OwnerContext) -> Iterator[Claim]:
    if not (owner.is_service and owner.active):
        return
    requests = Requests.of(owner)
    recent = requests.recent.records
    if unread := requests.unread:
        pod = min(unread)
        yield seen(sentence(f"The requests at {some(sorted(unread), 2)} are not counted: {unread[pod]}"), *recent[-1:])
    if not (requests.known and requests.has_traffic):
        if not unread:
            yield _no_traffic(requests)
        return
    since, until = min(each.period.since for each in recent), max(each.period.until for each in recent)
    apps = sorted({row.app for each in recent for row in each.period.apps if row.app})
    by_app = sorted(((name, requests.to(name).recent.figures) for name in apps), key=lambda each: -each[1].failed)
    for name, figures in by_app[:APPS_SHOWN]:
        yield seen(f'App "{name}" from {clock(since)} to {clock(until)}: {describe(figures, until - since)}.', *recent)
    if requests.open or requests.queued:
        queued = f", and {requests.queued:,} queued for a replica" if requests.queued else ""
        yield seen(f"At {clock(until)} it had {counted(requests.open, 'request')} open{queued}.", recent[-1])


def _no_traffic(requests: Requests) -> Claim:
    busy = [each for each in requests.records if any(row.app for row in each.period.apps)]
    counted_last = f"since {clock(busy[-1].period.until)}" if busy else "lately"
    lead = f"Serve has counted no request {counted_last}" if requests.known else "Its requests have not been counted"
    return inferred(f"{lead}, so it is judged by whether one could be served.", *busy[-1:])
