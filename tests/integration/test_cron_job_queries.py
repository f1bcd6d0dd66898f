"""The reading commands, over the simulated ledger of a RayCronJob whose first run succeeded and whose others failed."""

import asyncio
import subprocess

import pytest

from rayledger_query import pagination
from rayledger_query.authorization.authorized_ledger import AuthorizedLedger
from rayledger_query.authorization.permissions import Permissions
from rayledger_query.ledger import EventQuery, ObjectQuery
from rayledger_query.lookup import ObjectSelector
from rayledger_query.reader import LedgerReader
from rayledger_query.why import explain_object
from rayledger_storage.file import open_ledger
from tests.simulation.test_cron_jobs import CronScenario
from tests.simulation.world import World
from tests.support.ledger import Story, append
from tests.support.programs import RAYLEDGER

FIRST, SECOND, THIRD = (f"cron-2945376{number}" for number in (1, 2, 3))
ML = frozenset({"ml"})


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    with World.running() as world:
        cron = CronScenario(world, shutdownAfterJobFinishes=True)
        world.run(100)
        cron.edit({"jobTemplate": {"entrypoint": "sleep 1; exit 1"}})
        world.run(120)
    story, file = Story(), tmp_path_factory.mktemp("cron") / "ledger.db"
    story.events = world.nats.ledger
    asyncio.run(append(f"sqlite:///{file}", story.deliveries()))
    return file


def run(file, *arguments):
    done = subprocess.run([RAYLEDGER, *arguments, "--ledger", file], capture_output=True, text=True, timeout=60)
    return " ".join((done.stdout + done.stderr).split())


def why(ledger, kind, name):
    return explain_object(LedgerReader(ledger, live=False), ObjectSelector(kind, name, ["ml"]))


def test_why_gives_the_failure_and_still_says_when_it_runs(file):
    said = run(file, "why", "raycronjob/cron")
    for words in (f"rayjob/{THIRD} -n ml JobFailed", "which failed", "Its next run is at 2026-01-01 00:04:00 UTC"):
        assert words in said


def test_logs_points_to_the_latest_job(file):
    assert f"the latest is rayjob/{THIRD}" in run(file, "logs", "raycronjob/cron")


def test_a_job_is_the_root_of_its_own_logs_and_incidents(file):
    with open_ledger(file, None) as ledger:
        for cluster in pagination.objects(ledger, ObjectQuery(kind="RayCluster")):
            assert pagination.root_of(ledger, cluster.uid).name == cluster.name.rpartition("-")[0]
        assert why(ledger, "RayJob", FIRST).incidents == []
        assert [each.ending for each in why(ledger, "RayJob", SECOND).incidents] == ["superseded"]


def test_a_right_on_one_of_the_two_kinds_reveals_nothing_of_the_other(file):
    def reader(*kinds):
        return AuthorizedLedger(ledger, Permissions("ann", ML, ML, dict.fromkeys(kinds, ML)))

    with open_ledger(file, None) as ledger:
        answer = why(reader("RayCronJob"), "RayCronJob", "cron")
        assert not answer.incidents and "may not list rayjobs" in answer.health.not_allowed[0]
        of_jobs = reader("RayJob", "RayCluster", "Pod")
        assert [each.kind for each in why(of_jobs, "RayJob", THIRD).incidents] == ["JobFailed"]
        assert not any(b"* * * * *" in each.raw for each in pagination.records(of_jobs, EventQuery()))
