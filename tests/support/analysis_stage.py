"""A stand-in for one release, played second by second to `analysis`.

Ray's states are scripted. Callers are drawn at random, counted every 10 s as Ray does, and cut into periods by the
prober's own `Summarizer`.
"""

import math
import random
from collections import Counter
from datetime import timedelta
from functools import cache

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import analysis
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.ray import labels
from rayledger_core.ray.serve_config import app_digests, summarize
from rayledger_core.state.revisions import ROLLBACK_WINDOW, Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_prober.requests.summarizer import Summarizer
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from rayledger_proto.requests import AppRequests, DeploymentLoad, RequestPeriod, RequestsProbed
from tests.simulation.manifests import serve_config
from tests.support.planning import HOUR, NOW, Row, _Ledger, _observed, head_probe, ref
from tests.unit.core.planners.test_service import NEW_IMAGE, PROMOTED, cluster, head, sent, service, traffic_to

IN_PLACE, NEW_CLUSTER, CANARY = "in place", "new cluster", "canary"
HANGS = "hangs"
"""In place of a status, for a request that never ends."""
TWO_APPS = {"spec/serveConfigV2": serve_config("chat", "embed")}
EDIT = {"spec/serveConfigV2": serve_config("chat", "embed").replace("app_chat:", "app_chat_2:")}
SPECS = {"old": TWO_APPS, "edited": EDIT, "new": TWO_APPS | NEW_IMAGE}


def app(status, deployment="", running=0, target=1, message="", app_message=""):
    """With no status for its deployment, it lists none, as while Ray builds it."""
    state = {"running_replicas": running, "target_replicas": target, "replica_ips": ("192.0.2.1",) * bool(running)}
    deployments = {"reply": ServeDeployment(status=deployment, message=message, **state)} if deployment else {}
    return ServeApp(status=status, message=app_message, deployments=deployments)


RUNNING, BUILDING, STARTING = app("RUNNING", "HEALTHY", 1), app("DEPLOYING"), app("DEPLOYING", "UPDATING")


@cache
def _cluster(name, spec):
    return cluster(name, SPECS[spec], annotations=PROMOTED if name == "old" else None)


@cache
def _traffic_to(name):
    return traffic_to(name)


class Side:
    """One cluster's Serve and its callers' results."""

    def __init__(self, stage, name):
        self.name, self.apps, self.sent_at = name, {}, stage.now
        self.answers = {}
        """The share of each status other than success."""
        self.without_replica = HANGS
        """What callers get while the app has no replica. Those who wait are answered once it has one."""
        self.unread, self.pods = {}, 1
        self.summarizer = Summarizer(stage.now)
        self.ended, self.exported, self.waiting, self.hung = Counter(), Counter(), 0, 0
        self.gauge, self.phase, self.scraped_at = 0, stage.random.randrange(10), stage.now
        self.scrape_phase = stage.random.randrange(5)


class Stage:
    def __init__(self, way=IN_PLACE, *, seed=0, rate=5, errors=0.0, called="chat", protocol="http", seconds=0.04):
        self.way, self.rate, self.called, self.protocol, self.seconds = way, rate, called, protocol, seconds
        self.random, self.clock, self.share = random.Random(seed), -120, 0.0
        self.ledger = _Ledger(Row("", [service(TWO_APPS), head("old"), *_traffic_to("old")], []))
        self.revisions = [self._revision(1, "old", serving_at=self.now, passed_at=self.now)]
        self.revision = self.since = self.result = self.failure = self.failed_at = self.passed_at = self._wake = None
        self.old = self.side = Side(self, "old")
        self.old.answers = self.usual = {"INTERNAL" if protocol == "grpc" else "500": errors}
        self.submit("old", at=NOW - timedelta(seconds=HOUR))
        self.ray(RUNNING, RUNNING)

    @property
    def now(self):
        return NOW + timedelta(seconds=self.clock)

    def publish(self, payload):
        self.ledger.publish(_observed(payload) if isinstance(payload, dict) else payload, self.now)
        self.judge()

    def _revision(self, number, spec, **fields):
        body = service(SPECS[spec])
        built_from = _cluster("any", spec)["metadata"]["annotations"][labels.BUILT_FROM]
        config, digests = summarize(body), app_digests(body["spec"]["serveConfigV2"])
        about = {"cluster": BuiltFrom.model_validate_json(built_from), "config_id": config.config_id}
        about |= {"apps": config.apps, "app_digests": digests, "started_at": self.now}
        return Revision(number=number, generation=number, slot=number, stored=number, **about, **fields)

    def _plan(self):
        view, owner = self.ledger.view, self.ledger.owner
        return PlanBuilder(view, owner, self.now, self.ledger.policy), Rollout.of(view.objects, owner)

    def _record(self, **fields):
        self.revision = self.revisions[-1] = self.revisions[-1].model_copy(update=fields)
        record = Revisions(uid="RayService/ray", items=self.revisions).annotation()
        self.publish(service(TWO_APPS, annotations=record))

    def begin(self):
        """Starts a revision. One that follows a failed one keeps its baseline, as the planner has it."""
        baseline = self.revision.baseline if self.failure else analysis.baseline(*self._plan())
        spec = "edited" if self.way == IN_PLACE else "new"
        self.revisions.append(self._revision(len(self.revisions) + 1, spec, rollback_to=1, baseline=baseline))
        self.failure = self.failed_at = self.since = None
        self.old.summarizer.cluster_changed(self.now)
        if self.way != IN_PLACE:
            self.side = Side(self, "new")
            self.side.answers = self.usual
            self.ledger.publish(_observed(_cluster("new", "new")), self.now)
        self._record()

    def submit(self, spec=None, *, at=None, **fields):
        spec, side = spec or ("edited" if self.way == IN_PLACE else "new"), self.side
        side.sent_at = at or self.now
        record = sent(SPECS[spec], **fields) | {"at": side.sent_at.isoformat()}
        body = _cluster(side.name, "new" if side.name == "new" else "old")
        text = ServeRecord.model_validate({"accepted": record}).annotation()
        annotations = body["metadata"]["annotations"] | text
        self.publish(body | {"metadata": body["metadata"] | {"annotations": annotations}})

    def ray(self, chat, embed=RUNNING, *, on=None, **answer):
        side = on or self.side
        apps = {"chat": chat, "embed": embed}
        side.apps = {name: each.model_copy(update={"deployed_at": side.sent_at}) for name, each in apps.items() if each}
        side.summarizer.cluster_changed(self.now)
        self.publish(head_probe(side.name, proxy_healthy=True, serve=ServeState(apps=side.apps), **answer))

    def release(self, *, build=4):
        """Up to the start of the new replica."""
        self.begin()
        if self.way != IN_PLACE:
            self.publish(head("new"))
            self.run(20)
        self.submit()
        self.ray(BUILDING)
        self.run(build)
        self.ray(STARTING)

    def serve(self, answers=None, *, start=6, share=0.1, state=RUNNING):
        """The new replica starts, and gets its traffic. The clock then counts from here."""
        self.run(start)
        self.side.answers = self.usual if answers is None else answers
        self.ray(state)
        self.since, self.share = self.now, share if self.way == CANARY else 1.0
        if self.way == NEW_CLUSTER:
            self.publish(_traffic_to("new")[0])
        if self.way != CANARY:
            self._record(serving_at=self.now)

    def run(self, seconds):
        for _ in range(seconds):
            self.clock += 1
            for side in dict.fromkeys((self.old, self.side)):
                share = 1 if self.side is self.old else self.share if side is self.side else 1 - self.share
                self._call(side, self._draw(self.rate * share))
                self._measure(side)
            if self._wake and self._wake <= self.now:
                self.judge()
        return self

    def finish(self):
        """Until it fails, or can fail no longer."""
        while not self.failure and self.now < self.since + ROLLBACK_WINDOW:
            self.run(5)
        return self

    def _draw(self, mean):
        """From a Poisson distribution."""
        if mean > 30:
            return max(0, round(self.random.gauss(mean, math.sqrt(mean))))
        count, product = 0, self.random.random()
        while product > math.exp(-mean):
            count, product = count + 1, product * self.random.random()
        return count

    def _call(self, side, count):
        state, success = side.apps.get(self.called), "OK" if self.protocol == "grpc" else "200"
        if state and not all(each.running_replicas for each in state.deployments.values()):
            if side.without_replica == HANGS:
                side.waiting += count
            else:
                side.ended[side.without_replica] += count
            return
        count, side.waiting = count + side.waiting, 0
        rest = count
        for status, share in side.answers.items():
            few = count < 50
            drawn = sum(self.random.random() < share for _ in range(count)) if few else self._draw(count * share)
            drawn = rest if share == 1 else min(drawn, rest)
            rest -= drawn
            if status == HANGS:
                side.hung += drawn
            else:
                side.ended[status] += drawn
        side.ended[success] += rest

    def _measure(self, side):
        if self.clock % 10 == side.phase:
            side.exported, side.ended, side.gauge = side.exported + side.ended, Counter(), side.waiting + side.hung
        if self.clock % 5 != side.scrape_phase:
            return
        statuses, side.exported = (dict(side.exported), Counter()) if side.pods else ({}, side.exported)
        spent = {status: round(count * self.seconds * 1000) for status, count in statuses.items()}
        successes = statuses.get("200", 0) + statuses.get("OK", 0)
        latency = {str(round(self.seconds * 1250)): successes} if successes else {}
        row = AppRequests(
            app=self.called, protocol=self.protocol, statuses=statuses, milliseconds=spent, latency=latency
        )
        running = min(side.gauge, 5) if side.hung else 0
        load = DeploymentLoad(app=self.called, deployment="reply", queued=side.gauge - running, running=running)
        gauges = {"deployments": (load,), "open": {self.protocol: side.gauge}} if side.gauge else {}
        coverage = {"pods": side.pods, "unread": side.unread}
        sample = RequestPeriod(
            since=side.scraped_at, until=self.now, apps=(row,) * bool(statuses), **gauges, **coverage
        )
        side.scraped_at = self.now
        for period in side.summarizer.add(sample):
            self.publish(RequestsProbed(cluster=ref("RayCluster", side.name), period=period))

    def judge(self):
        if self.revision is None or self.failure:
            return
        plan, rollout = self._plan()
        target = plan.objects.get(f"RayCluster/{self.side.name}")
        since = self.since or self.revision.started_at
        self.result, elapsed = analysis.analyze(plan, rollout, self.revision, target, since), self.now - since
        self._wake = plan.wake_at
        if self.result.failure:
            self.failure, self.failed_at = self.result.failure, elapsed.total_seconds()
            self._record(failure=self.failure)
        elif self.result.passed and self.since and self.passed_at is None:
            self.passed_at = elapsed.total_seconds()

    @property
    def verdict(self):
        return self.failure.reason if self.failure else "passed" if self.result.passed else "waiting"
