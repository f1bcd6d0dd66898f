"""How the cluster `old` is drained once `new` has the traffic."""

import json

from rayledger_core.state.release_failures import REQUESTS_FAIL, REQUESTS_HANG
from rayledger_proto.drains import Drain, DrainProbed
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from rayledger_proto.requests import RequestPeriod, RequestsProbed
from tests.support.planning import NOW, Row, Tried, ago, check, head_probe, plan_row, pod, ref, table
from tests.unit.core.planners.test_service import (
    NEW_IMAGE,
    PROMOTED,
    cluster,
    head,
    ray_runs,
    sent,
    service,
    switched,
    traffic_to,
)

DELETE, CLOSE, CUT = "delete raycluster/old", "close connections", "event DrainDeadlineExceeded"
CLOSED = Tried("done", seconds_ago=1)
HAD_REQUESTS = RequestsProbed(
    cluster=ref("RayCluster", "old"), period=RequestPeriod(since=NOW, until=NOW, open={"http": 1}, pods=1)
)


def retiring(overdue, state=None, *, deadline=None, annotations=None, **drain):
    """The deletion delay ended `overdue` seconds ago."""
    marks = PROMOTED | {"rayledger.io/retire-at": ago(overdue)}
    annotations = (annotations or {}) | ({"rayledger.io/drain-deadline": deadline} if deadline else {})
    given = [service(NEW_IMAGE, annotations=annotations), *switched()[1:]]
    given += cluster("old", annotations=marks, accepted=sent()), head("old"), ray_runs("old", chat="RUNNING")
    whole = state and Drain(**{"mark": ago(overdue), "state": state} | drain)
    return [*given, DrainProbed(cluster=ref("RayCluster", "old"), whole=whole)]


def deployment(status, **fields):
    app = ServeApp(status="UNHEALTHY", deployments={"reply": ServeDeployment(status=status, **fields)})
    return head_probe("old", serve=ServeState(apps={"chat": app}))


def revisions(first, second):
    """Revision 1 is what `old` runs, and 2 what `new` runs."""

    def revision(number, changes, fields):
        built_from = json.loads(cluster("any", changes)["metadata"]["annotations"]["rayledger.io/built-from"])
        own = {"number": number, "generation": number, "slot": number, "stored": number, "cluster": built_from}
        return own | {"config_id": sent()["config_id"], "apps": ["chat"], "started_at": ago(900)} | fields

    items = [revision(1, None, {"serving_at": ago(800), "ended_at": ago(100)} | first), revision(2, NEW_IMAGE, second)]
    return {"rayledger.io/revisions": json.dumps({"uid": "RayService/ray", "sequence": 1, "items": items})}


def failed(reason):
    return revisions({"failure": {"reason": reason, "at": ago(200)}}, {"serving_at": ago(90), "passed_at": ago(1)})


ANALYZING = revisions({}, {"serving_at": ago(1), "rollback_to": 1})


@table(
    Row("quiet does not shorten the delay", retiring(-30, "quiet"), [], {"Draining": "True DeletionDelay"}, 30),
    Row("after the delay, a quiet cluster goes", retiring(0, "quiet"), [DELETE]),
    Row(
        "an open request holds it, and no pipeline",
        [*retiring(100, "busy", open=1), CLOSED],
        [],
        {"Draining": "True WaitingForRequests", "Reconciling": None, "Stalled": None},
        wakes_in=500,
    ),
    Row("so does quiet that is not proved", retiring(0, "settling"), [], {"Draining": "True WaitingForRequests"}),
    Row("and metrics that cannot be read", retiring(0, "unread"), [], {"Draining": "True RequestsUnknown"}, 600),
    Row("and a silent prober", retiring(0), [], {"Draining": "True RequestsUnknown"}, 600),
    Row("and the quiet of an earlier drain", retiring(0, "quiet", mark=ago(5000)), []),
    Row("and a deployment that wakes from zero", [*retiring(0, "quiet"), deployment("UPSCALING")], []),
    Row("the deadline cuts, with a warning", [*retiring(600, "busy", open=2), CLOSED], [CUT, DELETE]),
    Row("also if nothing is known", retiring(600, "unread"), [CUT, DELETE]),
    Row("the annotation lengthens it", retiring(600, "unread", deadline="1h"), [], wakes_in=3000),
    Row("or shortens it", retiring(20, "unread", deadline="20s"), [CUT, DELETE]),
    Row("or turns draining off", [*retiring(0, deadline="0s"), HAD_REQUESTS], [DELETE]),
    Row("no deadline ends the delay", retiring(-30, "unread", deadline="0s"), [], wakes_in=30),
    Row("an absurd one is cut to a week", retiring(0, deadline="300d"), [], wakes_in=7 * 24 * 3600),
    Row("nothing is said once it is gone", [switched()[0], *switched()[2:]], [], {"Draining": None}),
)
def test_waiting(row):
    check(row)


@table(
    Row(
        "no pod is ready",
        [*retiring(0, "unread"), head("old", "unready"), head_probe("old", failure="timeout")],
        [DELETE],
    ),
    Row("the head has lost its apps", [*retiring(0, "unread"), ray_runs("old")], [DELETE]),
    Row("every deployment has failed", [*retiring(0, "settling"), deployment("DEPLOY_FAILED")], [DELETE]),
    Row("but one still has a replica", [*retiring(0, "settling"), deployment("UNHEALTHY", running_replicas=1)], []),
    Row(
        "or a worker streams on without its head",
        [
            *retiring(0, "busy", open=1),
            head("old", "dead"),
            pod("w", "old", "unready"),
            head_probe("old", failure="timeout"),
        ],
        [],
    ),
    Row(
        "the release failed because its requests hang",
        [*retiring(0, "busy", open=9, annotations=failed(REQUESTS_HANG)), CLOSED],
        ["event DrainSkipped", DELETE],
    ),
    Row(
        "another failure leaves streams to end",
        [*retiring(0, "busy", open=9, annotations=failed(REQUESTS_FAIL)), CLOSED],
        [],
    ),
    Row(
        "it stays for a rollback", retiring(0, "quiet", annotations=ANALYZING), [], {"Draining": "True KeptForRollback"}
    ),
    Row(
        "unless that is turned off",
        retiring(0, "quiet", annotations=ANALYZING | {"rayledger.io/auto-rollback": "false"}),
        [DELETE],
    ),
)
def test_what_is_not_worth_waiting_for(row):
    check(row)


ARRIVING = retiring(-30, "busy", arriving=True)


@table(
    Row("as soon as the traffic has moved", [*retiring(-60), HAD_REQUESTS], [CLOSE]),
    Row("or when a request shows", ARRIVING, [CLOSE]),
    Row("never on an idle cluster", retiring(-60, "settling"), []),
    Row("nor while a Service selects it", [*ARRIVING, traffic_to("old")[1]], ["update Service from head-service"]),
    Row("not again while the metrics may lag", [*ARRIVING, Tried("done", 60)], []),
    Row("but again if requests still arrive", [*ARRIVING, Tried("done", 75)], [CLOSE]),
    Row("and not for a stream", [*retiring(-30, "busy", open=1), Tried("done", 75)], []),
    Row("a failure is tried again", [*ARRIVING, Tried("failed", 10)], [CLOSE]),
    Row(
        "a second is reported", [*ARRIVING, Tried("failed", 20), Tried("failed", 5)], ["event FailedToCloseConnections"]
    ),
)
def test_closing_connections(row):
    check(row)


def test_the_status_says_what_is_left_and_until_when():
    _, status = plan_row(Row("", [*retiring(100, "busy", open=3), CLOSED], []))
    [message] = (each["message"] for each in status["conditions"] if each["type"] == "Draining")
    assert message == "old is kept until 12:08:20Z at the latest: it has 3 open requests"
