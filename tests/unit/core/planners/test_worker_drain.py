"""How the workers of a RayService's cluster are drained before they are deleted."""

from rayledger_proto.drains import Drain, DrainProbed
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from tests.support.building import GROUP, edited
from tests.support.planning import Row, Tried, ago, check, head_probe, manifest, ref, table
from tests.unit.core.planners.test_cluster import NEW_WORKER_IMAGE, ROLLING, cluster, ours, worker

OWNED = {"metadata/ownerReferences": [{"kind": "RayService", "name": "chat", "uid": "RayService/chat"}]}
NAMED = {f"{GROUP}/scaleStrategy/workersToDelete": ["w1"]}
DRAIN, DELETE = "drain pod/w1 serve=false", "delete pod/w1"
CUT, CLOSED = "event DrainDeadlineExceeded", Tried("done", 1)


def serving(index, state="ready", *, since=None, serves=None):
    body = worker(index, state, age=1000 - index)
    body["status"] |= {"podIP": f"192.0.2.{10 + index}"}
    body["metadata"]["labels"]["ray.io/serve"] = serves or ("true" if since is None else "false")
    body["metadata"]["annotations"] |= {} if since is None else {"rayledger.io/draining-since": ago(since)}
    return body


def ray_uses(*indexes, replicas=True):
    ips = tuple(f"192.0.2.{10 + index}" for index in indexes)
    reply = ServeDeployment(status="HEALTHY", replica_ips=ips if replicas else ())
    apps = {"chat": ServeApp(status="RUNNING", deployments={"reply": reply})}
    return head_probe("ray", serve=ServeState(apps=apps, proxies=dict.fromkeys(ips, "HEALTHY")))


def shrinking(changes=None, workers=1, deadline=None, **metadata):
    service = manifest("RayService", "chat", annotations={"rayledger.io/drain-deadline": deadline} if deadline else {})
    given = cluster(OWNED | (changes or {}), workers, **metadata)
    return [*given, service, ours("ray-head"), serving(0), serving(1), ray_uses(0, 1)]


def draining(since, state=None, **drain):
    workers = {"w1": Drain(mark=ago(since), state=state, **drain)} if state else {}
    return [serving(1, since=since), DrainProbed(cluster=ref("RayCluster", "ray"), workers=workers)]


@table(
    Row("a surplus worker leaves the Service first", shrinking(), [DRAIN]),
    Row("so does a named one", shrinking(NAMED), [DRAIN]),
    Row("and one with only a proxy", [*shrinking(), ray_uses(0, 1, replicas=False)], [DRAIN]),
    Row("and a ready one, if Ray does not answer", [*shrinking(), head_probe("ray", failure="timeout")], [DRAIN]),
    Row("the last endpoint stays in it", [*shrinking(), serving(0, serves="false")], ["drain pod/w1 serve=true"]),
    Row("its kept-alive clients are moved", [*shrinking(), *draining(9, "busy", arriving=True)], ["close connections"]),
    Row(
        "it waits for its requests",
        [*shrinking(), *draining(290, "busy", open=1), CLOSED],
        [],
        {"Reconciling": "True DrainingWorkers"},
        wakes_in=10,
    ),
    Row("and while they are unknown", [*shrinking(), *draining(100)], []),
    Row("it goes once it is quiet", [*shrinking(), *draining(30, "quiet")], [DELETE]),
    Row("or at the deadline", [*shrinking(), *draining(300, "busy", open=1)], [CUT, DELETE]),
    Row("which the service can change", [*shrinking(deadline="1h"), *draining(300)], []),
    Row("or turn off", shrinking(deadline="0s"), [DELETE]),
    Row("one that is wanted again comes back", [*shrinking(workers=2), *draining(9)], ["keep pod/w1 serve=true"]),
    Row("the choice does not change midway", [*shrinking(), serving(0, since=9)], []),
)
def test_draining(row):
    check(row)


@table(
    Row("the autoscaler's idle worker", [*shrinking(NAMED), ray_uses(0)], [DELETE]),
    Row("a dead one", [*shrinking(NAMED), serving(1, "dead")], [DELETE, "event OOMKilled"]),
    Row("one that dies while it is drained", [*shrinking(), serving(1, "dead", since=9)], [DELETE, "event OOMKilled"]),
    Row("one that has not started", [*shrinking(), serving(1, "pending")], [DELETE]),
    Row(
        "one of a cluster that no RayService owns",
        [edited(shrinking()[0], {"metadata/ownerReferences": []}), *shrinking()[1:]],
        [DELETE],
    ),
)
def test_deleted_at_once(row):
    check(row)


ROLLS = shrinking(NEW_WORKER_IMAGE, 2, annotations=ROLLING)


@table(
    Row("a rolling update drains one", ROLLS, [DRAIN]),
    Row("and neither a second, nor makes a spare", [*ROLLS, *draining(9)], []),
    Row("and then deletes it", [*ROLLS, *draining(30, "quiet")], [DELETE]),
)
def test_rolling_update(row):
    check(row)
