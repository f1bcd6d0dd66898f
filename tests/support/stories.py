"""The events of a RayService's life, for tests of what is read from a ledger."""

from datetime import timedelta

from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.base import Basis, Position
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed, ServeApp, ServeState
from rayledger_proto.requests import AppRequests, RequestPeriod, RequestsProbed
from tests.support.ledger import START, STREAM, Story, observed, ref

SERVICE, CLUSTER, HEAD = ref("RayService", "chat"), ref("RayCluster", "chat-a"), ref("Pod", "chat-a-head")
RUNNING = {"running": {"startedAt": "2026-03-01T13:00:00Z"}}


def ended(code=1, reason="Error", run=0):
    times = {"startedAt": f"2026-03-01T13:00:{run:02}Z", "finishedAt": "2026-03-01T23:00:00Z"}
    return {"terminated": {"exitCode": code, "reason": reason, **times}}


def pod(about=HEAD, change="modified", state=RUNNING, last=None, restarts=0, ready=True, metadata=None, **status):
    labels = {"ray.io/node-type": "head" if about == HEAD else "worker", "ray.io/group": "gpu"}
    container = {"name": "ray", "state": state, "lastState": last or {}, "restartCount": restarts}
    conditions = [{"type": "Ready", "status": str(ready and state is RUNNING)}]
    return observed(
        about,
        change,
        CLUSTER,
        metadata={"labels": labels, **(metadata or {})},
        spec={"containers": [{"name": "ray", "resources": {"limits": {"memory": "8Gi"}}}]},
        status={"phase": "Running", "containerStatuses": [container], "conditions": conditions} | status,
    )


def probe(incarnation="", failure=None, **apps):
    serve = None if failure else ServeState(apps={name: ServeApp(status=status) for name, status in apps.items()})
    return HeadProbed(
        cluster=CLUSTER, head=HEAD, restarts=0, route="direct", incarnation=incarnation, failure=failure, serve=serve
    )


def calls(story, seconds=10, ok=40, failed=0, status="500", app="fruit", **fields):
    """Adds a period in which that many requests ended."""
    statuses = {code: count for code, count in (("200", ok), (status, failed)) if count}
    rows = [AppRequests(app=app, statuses=statuses, latency={"50": ok} if ok else {})] if statuses else []
    since = story.now - timedelta(seconds=1)
    period = RequestPeriod(since=since, until=story.wait(seconds - 1).now, apps=rows, pods=1, **fields)
    return story.add(RequestsProbed(cluster=CLUSTER, period=period))


def decide(story, action, outcome="done", message=""):
    basis = Basis(term="t", position=Position(STREAM, len(story.events)), now=story.now, version="0", count=1)
    story.add(
        Decided(owner=SERVICE, generation=1, version="1", basis=basis, policy=Policy(), inputs="", actions=[action])
    )
    if outcome:
        story.add(Acted(decision=story.events[-1].event.id, index=0, owner=SERVICE, outcome=outcome, message=message))
    return story


def resend():
    return SubmitServeConfig(
        because="this head lacks the current config",
        lane="serve",
        cluster=CLUSTER,
        head=HEAD,
        incarnation="two",
        config_id="c",
        attempt=1,
        cause="new-head",
        expires_at=START,
    )


def serving():
    return Story(
        observed(SERVICE, "added", manager="kubectl", spec={"replicas": 1}),
        observed(CLUSTER, "added", SERVICE),
        pod(change="added"),
        probe("one", fruit="RUNNING"),
    )


def outage(story):
    """The head is OOMKilled, and the application runs again 26 seconds later."""
    story.add(pod(state=ended(137, "OOMKilled")), probe(failure="unreachable"))
    story.add(pod(last=ended(137, "OOMKilled"), restarts=1, ready=False)).wait(10).add(probe("two"))
    decide(story, resend()).add(probe("two", fruit="DEPLOYING")).wait(9)
    return story.add(probe("two", fruit="RUNNING"))
