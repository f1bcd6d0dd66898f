"""Made-up request metrics, as a pod exports them and as the prober samples them."""

import json
from collections import Counter
from datetime import timedelta

from rayledger_proto.requests import AppRequests, DeploymentLoad, RequestPeriod


def line(name, value, **labels):
    pairs = ",".join(f"{key}={json.dumps(text)}" for key, text in ({"WorkerId": "first"} | labels).items())
    return f"ray_serve_{name}{{{pairs}}} {value}"


def counted(value, app="a", status="200", **labels):
    return line("num_http_requests_total", value, application=app, status_code=status, **labels)


def row(statuses, app="hello", seconds=0.04, protocol="http"):
    statuses = +Counter(statuses)
    ok = statuses["200"] + statuses["OK"]
    bound = next(each for each in (50, 500, 5000, 60_000, 300_000, 10**9) if each >= seconds * 1000)
    return AppRequests(
        app=app,
        protocol=protocol,
        statuses=statuses,
        milliseconds={status: round(count * seconds * 1000) for status, count in statuses.items()},
        latency=+Counter({str(bound): ok - ok // 2, str(bound * 2): ok // 2}),
    )


def sample(until, *rows, running=0, queued=0, **fields):
    """Of the five seconds up to then."""
    load = DeploymentLoad(app="hello", deployment="reply", running=running, queued=queued)
    waiting = {"deployments": [load], "open": {"http": running + queued}} if running + queued else {}
    apps = [each for each in rows if each.statuses]
    return RequestPeriod(since=until - timedelta(seconds=5), until=until, apps=apps, **{"pods": 2} | waiting | fields)
