"""The real observer, fold, rounds and writer, stepped by hand. The bus and the prober are stand-ins."""

import base64
import json
from collections import Counter, deque

from rayledger_core.checkpoints import Refold, checkpoint
from rayledger_core.rounds import Agenda
from rayledger_proto.actions import RayAction, SubmitJob, SubmitServeConfig
from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan
from rayledger_proto.envelope import Stored, decode, wrap
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed
from rayledger_reconciler.announcer import Announcer
from rayledger_reconciler.delete_cap import DeleteCap
from rayledger_reconciler.writes import Result, Writer
from rayledger_runtime.settings import Settings
from rayledger_watcher.observer import Observer
from tests.simulation.node import label, restarts

WATCHED = ("RayService", "RayJob", "RayCluster", "Pod", "Service", "EndpointSlice", "Job")
POLICY = Policy(mode="manage")
SETTINGS = Settings()


def ref(obj):
    return Ref(kind=obj["kind"], namespace="ml", name=obj["metadata"]["name"], uid=obj["metadata"]["uid"])


class ControlPlane:
    def __init__(self, api, node, clock):
        self.api, self.node, self._clock, self.log = api, node, clock, []
        self.restart()

    def publish(self, payload):
        event = wrap(payload, id=f"e{len(self.log)}", source="/simulation", time=self._clock())
        self.log.append(Stored(Position(1, len(self.log) + 1), decode(event.encode(), event.time)))
        self.view.fold(self.log[-1])
        return event.id

    def restart(self):
        """A crash: whatever was in hand is lost, and the view is rebuilt from the last checkpoint."""
        starts = [each.event.data.began.sequence for each in self.log if isinstance(each.event.data, Checkpoint)]
        refold = Refold()
        for stored in self.log[starts[-1] - 1 :] if starts else ():
            refold.feed(stored)
        self.view, self.work, self.agenda = refold.finish(), deque(), Agenda(f"t{len(self.log)}", "0")
        self.publish(TermBegan(term=self.agenda.term, version="0", policy=POLICY))
        self.snapshot()

    def snapshot(self):
        self._observer, self._probed = Observer(SETTINGS, b"key", 1 << 20), {}
        self.api.watches.clear()
        self.publish(SnapshotBegan(snapshot="s", reason="simulation"))
        listed = [
            each for kind in WATCHED for obj in self.api.of_kind(kind) for each in self._observer.observe("listed", obj)
        ]
        for each in listed:
            self.publish(each)
        self.publish(
            SnapshotEnded(snapshot="s", counts=dict.fromkeys(WATCHED, 0) | Counter(each.ref.kind for each in listed))
        )
        for part in checkpoint(self.view, self.agenda.term, POLICY):
            self.view.restore(part.entries)
            self.publish(part)

    def watch(self, kind):
        while self.api.watches[kind]:
            for each in self._observer.observe(*self.api.watches[kind].popleft()):
                self.publish(each)

    def look(self):
        for verdict in self.agenda.run(self.view, self._clock(), POLICY):
            id = self.publish(verdict)
            if isinstance(verdict, Decided):
                assert not verdict.error, verdict.error
                writer, stopped = Writer(self.api, verdict, DeleteCap(0), Announcer(self.api), lambda: True), set()
                self.work += [(id, verdict, index, writer, stopped) for index in range(len(verdict.actions))]

    async def act(self, *, crash=False):
        """With `crash`, the write is made and its outcome is lost."""
        id, decided, index, writer, stopped = self.work.popleft()
        action = decided.actions[index]
        if action.lane in stopped:
            result = Result("skipped")
        else:
            result = self._ask_ray(action, decided) if isinstance(action, RayAction) else await writer.perform(action)
        assert result.outcome != "failed", result
        if result.outcome != "done":
            stopped.add(action.lane)
        if crash:
            self.restart()
            return
        if isinstance(action, RayAction):
            self.probe()
        self.publish(Acted(decision=id, index=index, owner=decided.owner, **result._asdict()))

    def _ask_ray(self, action, decided):
        """Unlike the real prober, it does not ask Ray first, so the planner alone must avoid resending."""
        incarnation, ray = self.node.ray_in(action.head.name, action.head.uid)
        if (
            ray is None
            or getattr(action, "incarnation", incarnation) != incarnation
            or self._clock() > action.expires_at
        ):
            return Result("stale")
        if isinstance(action, SubmitServeConfig):
            secret = self.api.objects.get(("Secret", f"{action.cluster.name}-serve-config"))
            if secret is None:
                return Result("stale")
            config = json.loads(base64.b64decode(secret["data"][action.config_id]))
            ray.put(action.config_id, [app["name"] for app in config["applications"]], self._clock())
        elif isinstance(action, SubmitJob) and action.job_id not in ray.jobs:
            ray.jobs[action.job_id] = self._clock()
            self.node.runs[decided.owner.uid] += 1
        return Result("done")

    def probe(self):
        for head in self.node.heads():
            incarnation, ray = self.node.ray_in(head["metadata"]["name"], head["metadata"]["uid"])
            cluster = self.view.objects.get(head["metadata"]["ownerReferences"][0]["uid"])
            if ray is None or cluster is None:
                continue
            common = {"cluster": cluster.ref, "head": ref(head), "restarts": restarts(head), "incarnation": incarnation}
            serve = ray.serve(self._clock()) if label(head, "serve") else None
            self._report(HeadProbed(route="direct", serve=serve, proxy_healthy=bool(ray.apps), **common))
            for job in self.view.objects.of_kind("RayJob"):
                if (job.status.get("rayClusterName"), job.status.get("jobDeploymentStatus")) == (
                    cluster.name,
                    "Running",
                ):
                    job_id = job.status["jobId"]
                    self._report(JobProbed(job=job.ref, job_id=job_id, state=ray.job(job_id, self._clock()), **common))

    def _report(self, probe):
        if self._probed.get(probe.about.uid) != probe:
            self._probed[probe.about.uid] = probe
            self.publish(probe)
