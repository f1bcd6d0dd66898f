"""A RayCronJob whose jobs delete themselves, with faults around its ticks. Each tick must get exactly one job."""

from datetime import timedelta

import pytest

from rayledger_alerter.config import Config
from rayledger_alerter.dry_run import simulate_alerts
from rayledger_core.kube.timestamps import format_time, parse_time
from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.kube import ApiError
from tests.simulation.faults import DISTURBANCES
from tests.simulation.gap_invariants import await_gaps_closed
from tests.simulation.manifests import ray_job
from tests.simulation.observing import recorded
from tests.simulation.scenarios.scenario import Scenario
from tests.simulation.trial import SCOPES, open_incidents, replay
from tests.simulation.world import World
from tests.support.cron_jobs import ray_cron_job
from tests.support.simulated import events, only, stop

KUBERAYS_CRD = {"RayCronJob": ["conditions", "observedGeneration", "lastUpdateTime", "nextScheduleTime"]}
DELETE_SELF = {"deletionStrategy": {each: {"policy": "DeleteSelf"} for each in ("onSuccess", "onFailure")}}
MINUTE = timedelta(minutes=1)


class CronScenario(Scenario):
    kind, name = "RayCronJob", "cron"

    def __init__(self, world, **template):
        super().__init__(
            world, ray_cron_job(template=ray_job(seconds=1, submissionMode="HTTPMode", **template)["spec"])
        )
        self.started = []
        """The tick of every job that was ever created."""
        self.api.listeners.append(self._note)
        self.begin()

    def _note(self, old, new):
        if old is None and new["kind"] == "RayJob":
            self.started.append(parse_time(new["metadata"]["annotations"]["ray.io/cronjob-scheduled-timestamp"]))
            assert self.started[-1] <= self.world.loop.now()

    def run_to_tick(self, before=0):
        now = self.world.loop.now()
        self.world.run((60 - before - now.second - now.microsecond / 1e6) % 60)

    def ticks(self):
        first = parse_time(self.live["metadata"]["creationTimestamp"]).replace(second=0) + MINUTE
        return [first + n * MINUTE for n in range((self.world.loop.now() - first) // MINUTE + 1)]

    def require_one_job_each(self):
        self.run_to_tick(before=15)
        assert self.started == self.ticks()
        assert self.live["status"]["lastScheduleTime"] == format_time(self.started[-1])
        replay(self.world)


def incidents(world):
    return list({each.incident.id: each.incident for each in recorded(world, IncidentChanged)}.values())


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(each, marks=pytest.mark.full) for each in range(4, 60))])
def test_faults_around_a_tick_neither_skip_nor_double_a_run(seed):
    with World.running(seed, **SCOPES[seed % len(SCOPES)]) as world:
        world.api.pruned = KUBERAYS_CRD if seed % 2 else {}
        cron, random = CronScenario(world, **DELETE_SELF), world.random
        for _ in range(3):
            cron.run_to_tick(before=random.choice((0.001, 0.5, 3)))
            for fault in random.choices(list(DISTURBANCES), DISTURBANCES.values(), k=2):
                fault(cron)
                world.run(random.uniform(0, random.choice((0.02, 0.2, 3))))
            world.run(4)
            for job in world.api.all("RayJob") if random.random() < 0.3 else ():
                world.api.remove(job)
        world.crash_at.clear()
        while world.longest_remaining:
            world.run(world.longest_remaining + 0.001)
        await_gaps_closed(world)
        world.run(60)
        cron.require_one_job_each()


@pytest.mark.parametrize(
    "point", [*range(1, 5), *(pytest.param(each, marks=pytest.mark.full) for each in range(5, 13))]
)
def test_a_crash_at_each_write_of_a_tick(world, point):
    cron = CronScenario(world, **DELETE_SELF)
    world.run(5)
    cron.run_to_tick(before=1)
    world.crash_at = {world.crash_points + point}
    world.run(20)
    assert any(name.startswith("dead") for name in world.injected)
    cron.require_one_job_each()


def refuse_status(world, monkeypatch):
    patch = world.api.patch

    def refuse(kind, name, body):
        if kind == "RayCronJob" and "status" in body:
            raise ApiError(500, "etcd is full")
        return patch(kind, name, body)

    monkeypatch.setattr(world.api, "patch", refuse)


def test_a_planted_bug_that_lets_an_unrecorded_job_go_is_seen_to_double_its_run(world, monkeypatch):
    refuse_status(world, monkeypatch)
    monkeypatch.setattr("rayledger_core.planners.job.finished.keeps_run_from_repeating", lambda *_: False)
    cron = CronScenario(world, **DELETE_SELF)
    world.run(90)
    assert len(cron.started) > len(cron.ticks())


def test_while_the_status_cannot_be_written_runs_go_on_and_none_repeats(world, monkeypatch):
    with monkeypatch.context() as patched:
        refuse_status(world, patched)
        cron = CronScenario(world, **DELETE_SELF)
        stop(world.run(100)).run(120)
        assert "status" not in cron.live and cron.started == cron.ticks()
    world.run(60)
    cron.require_one_job_each()
    assert len(world.api.all("RayJob")) == 1


def test_a_create_that_takes_effect_after_its_retry_has_run_starts_no_second_job(world):
    cron = CronScenario(world, **DELETE_SELF)
    world.delay_creation(lambda obj: obj["kind"] == "RayJob", 40)
    world.run(101)
    cron.require_one_job_each()


@pytest.mark.parametrize(("minutes", "skips"), [(4, False), (40, True)])
def test_an_outage_that_loses_the_stream(world, minutes, skips):
    cron = CronScenario(world, shutdownAfterJobFinishes=True)
    world.run(90)
    stop(world, minutes * 60).run(minutes * 60 + 10)
    assert cron.started == ([cron.ticks()[0], cron.ticks()[-1]] if skips else cron.ticks())
    assert len(events(world, "MissedSchedule")) == skips and not incidents(world)


def test_a_resume_starts_one_run_and_kuberays_crd_raises_no_warning(world):
    world.api.pruned = KUBERAYS_CRD
    cron = CronScenario(world, **DELETE_SELF)
    cron.edit({"suspend": True})
    writes = world.run(10).invariants.writes.copy()
    assert world.run(200).invariants.writes == writes and not cron.started
    cron.edit({"suspend": False})
    world.run(5)
    assert cron.started == cron.ticks()[-1:]
    assert [each["reason"] for each in world.api.all("Event") if each["type"] == "Warning"] == ["MissedSchedule"]
    assert not incidents(world)
    replay(world)


def test_a_pause_holds_its_jobs_too_until_it_ends(world):
    cron = CronScenario(world, shutdownAfterJobFinishes=True)
    cron.run_to_tick(before=59)
    world.run(59.5)
    world.api.edit(cron.live, metadata={"annotations": {"rayledger.io/paused": "true"}})
    assert "paused" in only(world.run(100), "RayJob")["status"]["message"]
    world.api.edit(cron.live, metadata={"annotations": {"rayledger.io/paused": None}})
    world.run(30)
    cron.require_one_job_each()
    assert world.api.all("RayJob")[0]["status"]["jobDeploymentStatus"] == "Complete"


@pytest.mark.parametrize("clean_up", [{"shutdownAfterJobFinishes": True}, DELETE_SELF], ids=["kept", "deleted"])
def test_a_job_that_fails_every_minute_is_one_alert_until_a_run_succeeds(world, clean_up):
    cron = CronScenario(world, code=1, ttlSecondsAfterFinished=10, **clean_up)
    world.run(5 * 60 + 45)
    assert len(open_incidents(world)) <= 1
    cron.edit({"jobTemplate": {"entrypoint": "sleep 1; exit 0"}})
    world.run(60)
    assert not open_incidents(world)
    assert [(each.kind, each.owner.kind) for each in incidents(world)] == [("JobFailed", "RayJob")] * 5
    if "deletionStrategy" not in clean_up:
        assert [each.ending for each in incidents(world)] == ["superseded"] * 4 + ["recovered"]
        # The run that ended them goes, and they stay over.
        world.api.remove(world.api.all("RayJob")[-1])
        world.crash("reconciler", seconds=1)
        assert len(incidents(world.run(10))) == 5
    config = Config.model_validate({"receivers": [{"name": "chat", "type": "slack", "url": "http://127.0.0.1/unused"}]})
    sent = [each.message for each in simulate_alerts(world.nats.ledger, config, world.loop.now() + 60 * MINUTE)]
    assert [each.change for each in sent] == ["firing", "resolved"]
    assert sent[0].alert.labels["object"] == "raycronjob/cron"
    replay(world)


def test_freeing_the_quota_that_keeps_a_run_from_starting(world, monkeypatch):
    cron, create = CronScenario(world, **DELETE_SELF), world.api.create

    def refuse(obj):
        if obj["kind"] == "RayJob":
            raise ApiError(403, f'rayjobs.ray.io "{obj["metadata"]["name"]}" is forbidden: exceeded quota: jobs')
        return create(obj)

    with monkeypatch.context() as patched:
        patched.setattr(world.api, "create", refuse)
        [incident] = open_incidents(world.run(200))
    assert incident.kind == "RunOverdue" and "raise the quota" in incident.remedy
    assert [each.ending for each in incidents(world.run(70))] == ["recovered"]
    cron.require_one_job_each()
