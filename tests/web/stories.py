"""Synthetic histories for the page to show."""

from datetime import timedelta

from rayledger_proto.base import Basis, Position
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Claim, Incident, IncidentChanged
from rayledger_proto.probes import ContainerCaptured
from tests.support.ledger import START, STREAM, Story, observed, ref
from tests.support.stories import CLUSTER, HEAD, SERVICE, calls, ended, outage, pod, serving

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def incident(change="opened", at=START, **fields):
    fields = {"id": "7f3a", "kind": "HeadStateLost", "owner": SERVICE, "severity": "critical"} | fields
    fields = {"summary": "App fruit is down.", "remedy": "Resend the config."} | fields
    basis = Basis(term="t", position=Position(STREAM, 1), now=at, version="0", count=1)
    return IncidentChanged(change=change, incident=Incident(key="k", opened_at=at, **fields), basis=basis)


def captured(log, about=HEAD):
    return ContainerCaptured(pod=about, owner_uid=CLUSTER.uid, container="ray", run=0, state="terminated", log=log)


def job(name, stage, result="", **status):
    return observed(ref("RayJob", name), "added", status={"jobDeploymentStatus": stage, "jobStatus": result, **status})


def bad_night():
    """An edit at 14:00:35, an outage from 14:01:06, and a gap after it."""
    story = serving().add(pod(ref("Pod", "chat-a-gpu-worker-1"), "added")).wait(30)
    story.add(observed(SERVICE, manager="argocd", spec={"replicas": 2}, status=READY)).wait(30)
    began, death = story.now, Position(STREAM, len(story.events) + 1)
    outage(story).add(captured("loading weights\nKilled"))
    told = {
        "at": began,
        "impact": [Claim(text="App fruit has no replicas.")],
        "cause": [Claim(text="The head was OOMKilled.", evidence=[death]), Claim(text="Memory grew.", seen=False)],
        "command": "kubectl -n ml edit rayservice/chat",
    }
    story.add(incident(**told), incident("resolved", state="resolved", resolved_at=story.now, **told)).wait(30)
    since = story.now - timedelta(seconds=20)
    return story.add(Gap(id="g", cause="downtime", message="The watcher was away.", since=since, until=story.now))


def failing_requests():
    """Steady traffic, a minute in which most of it fails, and a burst of time-outs."""
    active = observed(SERVICE, status=READY | {"activeServiceStatus": {"rayClusterName": CLUSTER.name}})
    story = calls(calls(serving().add(active), 600, ok=1800), 300, ok=1200)
    began = story.now
    story.add(incident(at=began, kind="RequestsFailing", summary="Most requests fail."))
    for _ in range(6):
        calls(story, ok=2, failed=48)
    story.add(incident("resolved", began, kind="RequestsFailing", state="resolved", resolved_at=story.now))
    calls(calls(calls(story, 300, ok=1200), ok=34, failed=6, status="408"), 120, ok=480)
    return story.wait(200).add(pod())


def crowd(count):
    """A cluster whose workers start over ten minutes. Number 777 is then OOMKilled. A pod weighs about 6 KB."""
    workers = [ref("Pod", f"chat-a-gpu-worker-{number:04}") for number in range(count)]
    story = Story(observed(SERVICE, "added", status=READY), observed(CLUSTER, "added", SERVICE), pod(change="added"))
    for worker in workers:
        story.add(
            _heavy(pod(worker, "added", state={}, phase="Pending")),
            observed(ref("Event", f"{worker.name}.1"), "added", worker, reason="Scheduled", type="Normal"),
            _heavy(pod(worker, ready=False)),
            _heavy(pod(worker)),
        ).wait(600 / count - 4)
    return story.wait(60).add(_heavy(pod(workers[777], state=ended(137, "OOMKilled")))).wait(60).add(pod())


def _heavy(worker):
    worker.body["spec"]["containers"][0]["env"] = [{"name": f"VAR_{n}", "value": "v" * 40} for n in range(80)]
    return worker
