"""Says why an app's requests fail or hang, as far as the statuses, the queues and the replicas' logs show."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.request_failures import Failures
from rayledger_core.diagnosis.spec_fields import read_error
from rayledger_core.kube.text import clock, duration, some
from rayledger_core.ray.errors import innermost_error
from rayledger_core.ray.requests import Figures, Outcome, outcome_of
from rayledger_core.state.history.records import Reported, RequestRecord
from rayledger_core.state.request_stalls import Stall
from rayledger_proto.incidents import Claim
from rayledger_proto.inspections import DeploymentDetails, LogExcerpt

COUNTED_WITHIN = timedelta(seconds=20)
"""A request that is counted in a period may have ended this long before it."""
LOSS_WITHIN = timedelta(seconds=60)

ADD_CAPACITY = (
    "Give that deployment more replicas in serveConfigV2 (num_replicas, or autoscaling_config.max_replicas), or a "
    "higher max_ongoing_requests if a replica can bear it."
)
MORE_TIME = "If the requests need more time, raise request_timeout_s, which takes effect only on a new cluster."
FIND_THE_WAIT = (
    "Find what the replicas wait for, such as a lock, a database or another service, and mend that. Their logs are "
    "under /tmp/ray/session_latest/logs/serve in their pods. If the requests are just long, give the deployment more "
    "replicas or a higher max_ongoing_requests."
)


class Explanation(NamedTuple):
    cause: tuple[Claim, ...]
    remedy: str
    overloaded: bool = False
    unknown: tuple[str, ...] = ()


def explain_failures(cluster: ClusterContext, failures: Failures) -> Explanation:
    latest, app, last = failures.latest, failures.app, failures.records[-1]
    queue = tuple(_queues(cluster, app, failures.records))
    refused = latest.count(Outcome.UNAVAILABLE) > latest.failed / 2
    ending = _endings(cluster, app, latest, last)
    if losses := tuple(_losses(cluster, failures)):
        remedy = (
            "Nothing, if requests succeed again. Before you remove a pod, see that other pods have replicas of each "
            "deployment, and let callers retry."
        )
        return Explanation((*losses, ending), remedy)
    if refused and (limits := tuple(_queue_limits(cluster, app)) or queue):
        remedy = f"{ADD_CAPACITY} A higher max_queued_requests only makes callers wait longer."
        stuck = not latest.succeeded
        return Explanation((*dict.fromkeys((*queue, *limits)), ending), FIND_THE_WAIT if stuck else remedy, not stuck)
    if failures.unanswered:
        overloaded = bool(queue and latest.succeeded)
        remedy = ADD_CAPACITY if overloaded else FIND_THE_WAIT
        if latest.count(Outcome.TIMED_OUT) > latest.failed / 2:
            # With a queue, more time would only make it longer.
            remedy = f"{remedy} {MORE_TIME}" if queue else f"{MORE_TIME} {remedy}"
        return Explanation((*queue, ending), remedy, overloaded)
    if exception := _exception(cluster, app, failures.since):
        text = exception.item.text
        raised = quoted(f'A replica of deployment "{exception.item.deployment}" raised', text, exception)
        reading = read_error(cluster.owner.obj, text, app=app)
        remedy = "Fix what the exception names. If it began with a release, go back to the one before."
        return Explanation((raised, *reading.claims(exception), ending), reading.remedy or remedy)
    remedy = "Read the log of one of its replicas, under /tmp/ray/session_latest/logs/serve in the replica's pod."
    unknown = "what the error is: no exception from that time has been read from a replica's log"
    return Explanation((*_raising(app, failures.records), ending), remedy, unknown=(unknown,))


def explain_stall(cluster: ClusterContext, stall: Stall) -> Explanation:
    names = some(f'"{load.deployment}"' for load in stall.loads)
    held = seen(f'Deployment {names} of app "{stall.app}" takes requests, and none of them ends.', stall.records[-1])
    queue = tuple(_queues(cluster, stall.app, stall.records))
    unknown = () if queue else ("whether these are long streams, whose progress Ray's metrics do not show",)
    if not any(load.running for load in stall.loads):
        text = f'No replica of deployment {names} of app "{stall.app}" takes the requests that are queued for it.'
        remedy = "Find why its replicas do not run or do not respond: `serve status` in the head's pod shows them."
        return Explanation((seen(text, stall.records[-1]),), remedy)
    return Explanation((held, *queue), FIND_THE_WAIT, unknown=unknown)


def _endings(cluster: ClusterContext, app: str, latest: Figures, last: RequestRecord) -> Claim:
    failing = (each for each in latest.statuses if outcome_of(each) not in (Outcome.SUCCEEDED, Outcome.CLIENT_ERROR))
    status = max(sorted(failing), key=latest.statuses.__getitem__)
    name, outcome = f"{'status' if status.isdecimal() else 'gRPC code'} {status}", outcome_of(status)
    if outcome is Outcome.DISCONNECTED:
        return seen(f'Callers of app "{app}" give up before an answer comes ({name}).', last)
    if outcome is not Outcome.TIMED_OUT:
        return seen(f'App "{app}" answers with {name}.', last)
    serve = cluster.inspection.serve
    options, http = serve.item.options if serve else None, status.isdecimal()
    seconds = options and (options.request_timeout_seconds if http else options.grpc_request_timeout_seconds)
    field = f"{'http' if http else 'grpc'}_options.request_timeout_s"
    limit = f", which is {duration(timedelta(seconds=seconds))}" if seconds else ""
    return seen(f'Requests to app "{app}" end with {name}, as they do at {field}{limit}.', last, serve)


def _details(cluster: ClusterContext, app: str) -> dict[str, DeploymentDetails]:
    serve = cluster.inspection.serve
    return {each.name: each for each in serve.item.deployments if each.app == app} if serve else {}


def _queues(cluster: ClusterContext, app: str, records: Sequence[RequestRecord]) -> Iterator[Claim]:
    queued = {
        load.deployment: it for it in records for load in it.period.deployments if load.app == app and load.queued
    }
    for name, record in sorted(queued.items())[:3]:
        details = _details(cluster, app).get(name)
        limit = f" ({details.max_ongoing_requests})" if details and details.max_ongoing_requests else ""
        text = (
            f'Requests queue for deployment "{name}", each of whose replicas takes max_ongoing_requests{limit} at once.'
        )
        yield seen(text, record, cluster.inspection.serve)


def _queue_limits(cluster: ClusterContext, app: str) -> Iterator[Claim]:
    for name, details in sorted(_details(cluster, app).items())[:3]:
        if details.max_queued_requests is not None:
            limit = f"max_queued_requests ({details.max_queued_requests})"
            yield inferred(f'Serve refuses requests to "{name}" beyond its {limit}.', cluster.inspection.serve)


def _losses(cluster: ClusterContext, failures: Failures) -> Iterator[Claim]:
    """Only while the failures are no longer than a loss accounts for."""
    first, last = failures.since - LOSS_WITHIN, failures.records[0].period.until
    for end in cluster.history.terminations:
        recent = first <= end.at <= last and failures.records[-1].period.until - end.at < 2 * LOSS_WITHIN
        if recent and end.main and failures.app in end.serve_apps:
            how = "lost its Ray container" if end.how == "exited" else f"was {end.how}"
            text = f'Pod {end.pod.name}, which held a replica of app "{failures.app}", {how} at {clock(end.at)}.'
            yield seen(text, end, at=end.at)


def _exception(cluster: ClusterContext, app: str, since: datetime) -> Reported[LogExcerpt] | None:
    """One that is new comes before one that the app also raised earlier."""
    earliest = since - COUNTED_WITHIN
    logged = [
        each
        for each in cluster.inspection.excerpts
        if (each.item.process, each.item.app) == ("replica", app) and each.item.level != "warning"
    ]
    errors = [(each, error.line) for each in logged if (error := innermost_error(each.item.text))]
    earlier = {line for each, line in errors if each.at < earliest}
    fitting = [
        (line in earlier, each)
        for each, line in errors
        if (each.item.logged_at or each.at) >= earliest and "CancelledError" not in line
    ]
    return min(fitting, key=lambda each: each[0])[1] if fitting else None


def _raising(app: str, records: Sequence[RequestRecord]) -> Iterator[Claim]:
    raising = {it.deployment: each for each in records for it in each.period.deployments if it.app == app and it.errors}
    if raising:
        names = some(f'"{name}"' for name in sorted(raising))
        yield seen(f"Deployment {names} raises exceptions.", *raising.values())
