"""The RayCronJob planner. It is 12:00:00, and the schedule ticks every five minutes."""

from datetime import timedelta

import pytest

from rayledger_core.ray.validation import validate
from tests.support.building import edited
from tests.support.cron_jobs import ray_cron_job
from tests.support.planning import DELETED, HOUR, NOW, PAUSED, Row, Tried, ago, built, check, manifest, plan_row, table

CREATE = "create RayJob from scheduled-job"
NOTE = "annotate raycronjob/cron followed-schedule"
FOLLOWED = "rayledger.io/followed-schedule"
FINALIZER = {"metadata/finalizers": ["ray.io/rayjob-finalizer"]}


def cron(last=None, changes=None, *, age=24 * HOUR, annotations=None, **metadata):
    """`last` is how many seconds ago its last run was, by its status."""
    status, spec = {} if last is None else {"lastScheduleTime": ago(last)}, ray_cron_job(schedule="*/5 * * * *")["spec"]
    annotations = {FOLLOWED: "*/5 * * * * in UTC"} | (annotations or {})
    return manifest(
        "RayCronJob", "cron", None, changes, age=age, annotations=annotations, spec=spec, status=status, **metadata
    )


def name(seconds_ago):
    return f"cron-{int((NOW - timedelta(seconds=seconds_ago)).timestamp()) // 60}"


def job(seconds_ago, stage="Running", changes=None, owner="RayCronJob/cron"):
    annotations, spec = {"ray.io/cronjob-scheduled-timestamp": ago(seconds_ago)}, cron()["spec"]["jobTemplate"]
    status = {"jobDeploymentStatus": stage}
    return manifest("RayJob", name(seconds_ago), owner, changes, annotations=annotations, spec=spec, status=status)


@table(
    Row("a new one waits for its first tick", [cron(age=0)], [], {"nextScheduleTime": ago(-300)}, wakes_in=300),
    Row("a tick is not recorded before its job exists", [cron(300)], [CREATE], {"lastScheduleTime": ago(300)}),
    Row("it is recorded once the job exists", [cron(300), job(0)], [], {"lastScheduleTime": ago(0)}, wakes_in=300),
    Row("a deleted job does not run again", [cron(0)], [], wakes_in=300),
    Row("a run does not wait for the last", [cron(300), job(300)], [CREATE]),
    Row("a status that is behind stops no run", [cron(HOUR), job(300)], [CREATE]),
    Row(
        "a refused run is retried, and says why",
        [cron(300), Tried("failed", message="exceeded quota")],
        [],
        {"lastScheduleTime": ago(300), "Reconciling": "True FailedCreateRayJob"},
        wakes_in=1,
    ),
    Row(
        "another's job of that name counts as the run",
        [cron(300), job(0, owner=None)],
        ["event RayJobNameTaken"],
        {"lastScheduleTime": ago(0)},
    ),
    Row("a copy of a job is no run", [cron(300), job(-HOUR, changes={"metadata/name": "again"})], [CREATE]),
    Row(
        "a minute has one run",
        [cron(0, {"spec/schedule": "@every 25s"})],
        ["event QuestionableSpec", NOTE],
        wakes_in=75,
    ),
    Row(
        "a suspended one starts nothing",
        [cron(HOUR, {"spec/suspend": True})],
        ["event SuspendedRayCronJob", NOTE],
        {"lastScheduleTime": ago(HOUR)},
    ),
    Row("the suspension is forgotten after the resumed run", [cron(0, annotations={FOLLOWED: "suspended"})], [NOTE]),
    Row("a paused one starts nothing", [cron(300, annotations=PAUSED)], [], {"Reconciling": "True Paused"}),
    Row("one that is being deleted starts nothing", [cron(300, DELETED)], []),
    Row(
        "an invalid one starts nothing, but records its last run",
        [cron(600, {"spec/schedule": "daily"}), job(300)],
        ["event InvalidRayCronJobSpec"],
        {"Stalled": "True InvalidRayCronJobSpec", "lastScheduleTime": ago(300)},
    ),
    Row(
        "nor does one whose every job the scheduler would refuse",
        [cron(300)],
        ["event InvalidRayCronJobSpec"],
        {"Stalled": "True InvalidRayCronJobSpec"},
        policy={"batch_scheduler": "kai-scheduler"},
    ),
    Row(
        "a mistyped annotation of its own stops no run, and deletes no job",
        [
            cron(300, annotations={"rayledger.io/catch-up": "-1h", "rayledger.io/failed-jobs-history-limit": "-1"}),
            job(600, "Failed"),
        ],
        ["event QuestionableSpec", CREATE],
        {"Stalled": None},
    ),
    Row("unseen jobs are not absent", [cron(300)], ["event MissingRight"], unwatched=("RayJob",)),
    Row("no job is deleted by default", [cron(0), *(job(300 * n, "Complete") for n in range(20))], []),
    Row(
        "a history limit deletes the oldest of its kind",
        [
            cron(0, annotations={"rayledger.io/successful-jobs-history-limit": "1"}),
            *(job(1200), job(900, "Failed"), job(600, "Complete"), job(300, "Complete")),
            job(1500, "Complete", {"metadata/annotations": job(1500)["metadata"]["annotations"] | PAUSED}),
        ],
        [f"delete rayjob/{name(600)}"],
    ),
    Row(
        "a history limit waits for the tick to be recorded",
        [cron(300, annotations={"rayledger.io/failed-jobs-history-limit": "0"}), job(0, "Failed")],
        [],
        {"lastScheduleTime": ago(0)},
    ),
    Row("a job stays until its tick is recorded", [job(0, "Complete", DELETED | FINALIZER), cron(300)], []),
    Row(
        "and until no earlier request can create it again",
        [job(0, "Complete", DELETED | FINALIZER | {"metadata/creationTimestamp": ago(10)}), cron(0)],
        [],
        wakes_in=50,
    ),
    Row("and then goes", [job(0, "Complete", DELETED | FINALIZER), cron(0)], ["remove finalizer"]),
    Row(
        "or goes with its RayCronJob",
        [job(0, "Complete", DELETED | FINALIZER), cron(300, DELETED)],
        ["remove finalizer"],
    ),
)
def test_planning(row):
    check(row)


@pytest.mark.parametrize(
    ("given", "starts", "skips"),
    [
        pytest.param(cron(1200), 900, False, id="a short outage: the oldest first"),
        pytest.param(cron(1500), 0, True, id="a long outage"),
        pytest.param(cron(age=9 * 8760 * HOUR), 0, True, id="years"),
        pytest.param(cron(1500, annotations={"rayledger.io/catch-up": "1h"}), 1200, False, id="a longer catch-up"),
        pytest.param(cron(600, annotations={"rayledger.io/catch-up": "0s"}), 0, True, id="no catch-up"),
        pytest.param(cron(600, annotations={FOLLOWED: "suspended"}), 0, True, id="a suspension"),
        pytest.param(cron(600, annotations={FOLLOWED: "@hourly in UTC"}), 0, True, id="another schedule"),
        pytest.param(cron(600, {"metadata/annotations": {}}), 300, False, id="taken over from KubeRay"),
        pytest.param(cron(36 * HOUR, {"spec/schedule": "@daily"}), 12 * HOUR, False, id="one run, however late"),
    ],
)
def test_missed_runs(given, starts, skips):
    *events, create = plan_row(Row("", [given], []))[0].actions
    assert (create.target.name, [each.reason for each in events]) == (name(starts), ["MissedSchedule"] * skips)


def test_a_job_has_kuberays_marks_and_can_name_a_queue():
    queue = {"kueue.x-k8s.io/queue-name": "gpus"}
    passed = {"team": "ml", "rayledger.io/disruption-budget": "1"}
    own = {"rayledger.io/paused": "false", "rayledger.io/catch-up": "1h", "argocd.argoproj.io/tracking-id": "x"}
    source = cron(labels=queue, annotations=passed | own)
    made = built("scheduled-job", source, tick=ago(0))
    assert (made["metadata"]["name"], made["spec"]) == ("cron-29454480", source["spec"]["jobTemplate"])
    assert made["metadata"]["labels"] == queue | {"ray.io/cronjob-name": "cron"}
    assert made["metadata"]["annotations"] == passed | {"ray.io/cronjob-scheduled-timestamp": "2026-01-01T12:00:00Z"}
    assert validate(made) == []


@pytest.mark.parametrize(
    ("changes", "level", "text"),
    [
        ({"spec/schedule": "CRON_TZ=UTC 0 0 * * *"}, "invalid", "spec.schedule: cannot have TZ"),
        ({"spec/schedule": "0 0 0 * * *"}, "invalid", "spec.schedule: must have 5 fields"),
        ({"spec/schedule": "0 0 * * 7"}, "invalid", "day of the week that is not 0 to 6 or sun to sat"),
        ({"spec/schedule": "0 0 30 2 *"}, "invalid", "would never run"),
        ({"spec/schedule": "@every 1d"}, "invalid", "in h, m or s"),
        ({"spec/schedule": 5}, "invalid", "spec.schedule: must be"),
        ({"spec/timeZone": "europe/paris"}, "invalid", "did you mean Europe/Paris?"),
        ({"spec/timeZone": ""}, "invalid", "spec.timeZone: must be"),
        ({"metadata/name": "x" * 37}, "invalid", "metadata.name: must be at most 36"),
        ({"spec/jobTemplate/entrypoint": ""}, "invalid", "spec.jobTemplate.entrypoint: is required"),
        ({"metadata/annotations": {"rayledger.io/failed-jobs-history-limit": "-1"}}, "warning", "a count of jobs"),
        ({"spec/concurrencyPolicy": "Forbid"}, "warning", "spec.concurrencyPolicy"),
        ({"spec/schedule": "30 2 * * *", "spec/timeZone": "America/New_York"}, "warning", "go forward; choose"),
        ({"spec/schedule": "30 2 * * *", "spec/timeZone": "Europe/Berlin"}, "warning", "forward and runs twice"),
    ],
)
def test_what_is_wrong_is_named(changes, level, text):
    [problem] = validate(edited(cron(), changes))
    assert problem.level == level and text in str(problem)


@pytest.mark.parametrize("schedule", ["30 4 * * *", "30 2 * * mon-fri", "@hourly"])
def test_a_time_that_clock_changes_leave_alone_gets_no_warning(schedule):
    assert validate(ray_cron_job("x" * 36, schedule, timeZone="Europe/Berlin")) == []
