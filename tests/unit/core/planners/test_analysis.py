"""What fails a release, what must not, and when one passes. Ray's words are those of its source for each version."""

import pytest

from rayledger_core.state.history.records import History
from rayledger_proto.probes import RayNode
from tests.support.analysis_stage import (
    BUILDING,
    CANARY,
    HANGS,
    IN_PLACE,
    NEW_CLUSTER,
    RUNNING,
    STARTING,
    Stage,
    app,
)
from tests.support.planning import conditions, head_probe, manifest, pod

ERROR = 'Traceback (most recent call last):\n  File "main.py", line 9, in __init__\nRuntimeError: no model file'
RETRYING = f"A replica failed to start with exception. Retrying 2 more time(s). Error:\n{ERROR}"
GIVEN_UP = f"The deployment failed to start 3 times in a row. Error:\n{ERROR}"
FIRST_ATTEMPT = app("DEPLOYING", "UPDATING", message=RETRYING)
LAST_ATTEMPT = app("DEPLOY_FAILED", "DEPLOY_FAILED", message=GIVEN_UP)
LAST_ATTEMPT_ON_2_9 = app("DEPLOY_FAILED", "UNHEALTHY", message=GIVEN_UP)
NOT_BUILT = app("DEPLOY_FAILED", app_message="Deploying app 'chat' failed with exception:\nImportError: no such name")
UNHEALTHY = app("UNHEALTHY", "UNHEALTHY", message="A replica's health check failed.")
ALL_FAIL = {"500": 1}
WAYS = pytest.mark.parametrize("way", [IN_PLACE, NEW_CLUSTER, CANARY])


def released(way=IN_PLACE, **options):
    stage = Stage(way, **options).run(120)
    stage.release()
    return stage


def serving(way=IN_PLACE, answers=None, **options):
    stage = released(way, **options)
    stage.serve(answers)
    return stage


def lose_replica(stage, **where):
    stage.ray(UNHEALTHY, **where)
    stage.run(6)
    stage.ray(RUNNING, **where)
    stage.run(15)


def worker(stage, name="w", state="ready", **options):
    return pod(name, stage.side.name, state, **options)


def exited(stage, code=1, reason="Error", restarts=0):
    end = {"exitCode": code, "reason": reason, "startedAt": stage.now.isoformat(), "finishedAt": stage.now.isoformat()}
    state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}}
    return {"status/containerStatuses": [{"name": "ray", "restartCount": restarts, **state}]}


# Apps that cannot start


@pytest.mark.parametrize(
    ("way", "rate", "state", "verdict"),
    [
        (IN_PLACE, 5, FIRST_ATTEMPT, "ReplicasCannotStart"),
        (IN_PLACE, 0, FIRST_ATTEMPT, "waiting"),
        (IN_PLACE, 5, app("DEPLOYING", "UPDATING", 4, 5, RETRYING), "waiting"),
        (IN_PLACE, 5, app("DEPLOY_FAILED", "DEPLOY_FAILED", 4, 5, GIVEN_UP), "ReplicasCannotStart"),
        (IN_PLACE, 0, LAST_ATTEMPT, "ReplicasCannotStart"),
        (IN_PLACE, 0, LAST_ATTEMPT_ON_2_9, "ReplicasCannotStart"),
        (IN_PLACE, 0, app("UNHEALTHY", "UNHEALTHY", message=GIVEN_UP), "ReplicasCannotStart"),
        (IN_PLACE, 5, NOT_BUILT, "BuildFailed"),
        (NEW_CLUSTER, 5, FIRST_ATTEMPT, "waiting"),
        (NEW_CLUSTER, 5, LAST_ATTEMPT, "ReplicasCannotStart"),
        (NEW_CLUSTER, 5, NOT_BUILT, "waiting"),
    ],
)
def test_a_failed_start_counts_at_once_if_callers_wait_and_otherwise_after_a_retry(way, rate, state, verdict):
    stage = released(way, rate=rate).run(3)
    stage.ray(state)
    assert stage.verdict == verdict
    assert not stage.failure or stage.failure.error in ("RuntimeError: no model file", "ImportError: no such name")


@pytest.mark.parametrize(("again", "verdict"), [(NOT_BUILT, "BuildFailed"), (STARTING, "waiting")])
def test_a_new_cluster_builds_twice(again, verdict):
    stage = released(NEW_CLUSTER)
    stage.ray(NOT_BUILT)
    stage.run(20)
    stage.submit(retries=1)
    assert stage.verdict == "waiting"
    stage.ray(BUILDING)
    stage.run(5).ray(again)
    assert stage.verdict == verdict


@pytest.mark.parametrize("state", [BUILDING, STARTING], ids=["build", "constructor or capacity"])
@pytest.mark.parametrize("blip", [HANGS, "499", "503", "500"])
def test_a_slow_start_is_no_failure_whatever_callers_get_meanwhile(state, blip):
    stage = released()
    stage.side.without_replica = blip
    stage.ray(state)
    stage.run(200).ray(STARTING)
    stage.serve()
    assert stage.finish().verdict == "passed"


@pytest.mark.parametrize(
    ("way", "rate", "verdict"),
    [(IN_PLACE, 1, "ProgressDeadlineExceeded"), (IN_PLACE, 0, "waiting"), (NEW_CLUSTER, 1, "waiting")],
)
def test_a_constructor_that_never_returns_fails_a_release_whose_callers_wait(way, rate, verdict):
    stage = released(way, rate=rate)
    stage.side.without_replica = HANGS
    stage.ray(STARTING)
    assert stage.run(580).verdict == "waiting"
    assert stage.run(40).verdict == verdict


@pytest.mark.parametrize(("after", "verdict"), [(ALL_FAIL, "waiting"), (None, "passed")])
def test_a_release_whose_requests_fail_as_they_did_before_neither_fails_nor_passes(after, verdict):
    stage = Stage(IN_PLACE).run(120)
    stage.side.answers = ALL_FAIL
    stage.run(30).release()
    stage.serve(after)
    assert stage.run(100).verdict == verdict
    assert bool(stage.result.unexplained) == (verdict == "waiting")


@pytest.mark.parametrize(("asks", "verdict"), [({"GPU": 8}, "ReplicasDoNotFit"), ({"CPU": 0.5}, "waiting")])
def test_a_replica_that_no_pod_can_ever_hold(asks, verdict):
    stage = released()
    wanting = STARTING.deployments["reply"].model_copy(update={"resources": asks})
    stage.ray(STARTING.model_copy(update={"deployments": {"reply": wanting}}))
    assert stage.run(10).verdict == verdict


def test_a_replica_that_has_run_fits():
    stage = serving()
    wanting = UNHEALTHY.deployments["reply"].model_copy(update={"resources": {"GPU": 8}})
    stage.run(20).ray(UNHEALTHY.model_copy(update={"deployments": {"reply": wanting}}))
    assert not stage.run(20).failure


@pytest.mark.parametrize(("then", "verdict"), [(STARTING, "waiting"), (LAST_ATTEMPT, "ReplicasCannotStart")])
def test_the_failure_of_the_release_before_is_not_held_against_its_fix(then, verdict):
    stage = released()
    stage.ray(LAST_ATTEMPT)
    stage.ledger.publish(head_probe("old", failure="timeout"), stage.now)
    stage.run(1).submit("old")
    stage.begin()
    stage.ray(LAST_ATTEMPT)
    stage.run(1).submit()
    stage.ray(LAST_ATTEMPT)
    assert stage.run(5).verdict == "waiting"
    stage.ray(then)
    assert stage.run(30).verdict == verdict


@pytest.mark.parametrize("evidence", ["not sent", "another head", "no answer", "older probe"])
def test_a_status_that_may_not_be_of_this_config_is_no_evidence(evidence):
    stage = Stage().run(120)
    stage.begin()
    stage.ray(LAST_ATTEMPT, incarnation="second" if evidence == "another head" else "first")
    if evidence == "no answer":
        stage.publish(head_probe("old", failure="timeout"))
    if evidence != "not sent":
        stage.run(evidence == "older probe").submit()
    assert stage.run(100).verdict == "waiting"


def test_an_app_that_was_failing_before_is_not_the_releases_doing():
    stage = Stage().run(100)
    stage.ray(UNHEALTHY)
    stage.run(20).release()
    stage.ray(LAST_ATTEMPT)
    assert not stage.run(60).failure


@pytest.mark.parametrize(("way", "fails"), [(IN_PLACE, False), (NEW_CLUSTER, True)])
def test_only_a_new_cluster_answers_for_apps_whose_config_is_the_same(way, fails):
    stage = serving(way, ALL_FAIL, called="embed").finish()
    assert bool(stage.failure) == fails
    stage = serving(way)
    stage.ray(RUNNING, LAST_ATTEMPT)
    assert bool(stage.failure) == fails


def test_a_start_that_fails_on_both_clusters_has_another_cause():
    stage = released(NEW_CLUSTER)
    stage.ray(UNHEALTHY, on=stage.old)
    stage.run(5).ray(LAST_ATTEMPT)
    assert not stage.failure


# Replicas and pods


@WAYS
def test_a_second_lost_replica_fails_it(way):
    stage = serving(way).run(20)
    lose_replica(stage)
    assert stage.verdict == "waiting"
    lose_replica(stage)
    assert (stage.verdict, stage.failed_at) == ("ReplicasLost", 44)


def test_an_app_that_loses_its_only_replica_and_gets_no_other():
    stage = serving(rate=0).run(20)
    stage.ray(UNHEALTHY)
    assert stage.run(55).verdict == "waiting"
    assert stage.run(10).verdict == "ReplicasLost"


def test_one_lost_replica_does_not():
    stage = serving().run(20)
    stage.side.without_replica = "499"
    lose_replica(stage)
    assert stage.finish().verdict == "passed"


@WAYS
def test_replicas_that_were_being_lost_before(way):
    stage = Stage(way).run(60)
    lose_replica(stage)
    stage.run(40).release()
    stage.serve()
    for _ in range(3):
        lose_replica(stage)
    assert not stage.failure


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        (lambda stage: {"metadata/deletionTimestamp": stage.now.isoformat()}, "passed"),
        (lambda stage: {"status/phase": "Failed", "status/reason": "Evicted"}, "passed"),
        (lambda stage: exited(stage, 137), "passed"),
        (lambda stage: exited(stage, 137, "OOMKilled"), "ReplicasLost"),
    ],
    ids=["deleted", "evicted", "killed", "out of memory"],
)
def test_replicas_and_requests_that_go_with_their_pod(ending, verdict):
    stage = serving()
    for name in ("a", "b", "c"):
        stage.publish(worker(stage, name))
        stage.run(20).publish(worker(stage, name, changes=ending(stage)))
        stage.side.answers = ALL_FAIL
        lose_replica(stage)
        stage.side.answers = {}
    assert stage.finish().verdict == verdict


def test_a_replica_whose_pod_goes_while_it_starts():
    stage = released()
    stage.publish(worker(stage))
    stage.run(2).publish(worker(stage, changes={"metadata/deletionTimestamp": stage.now.isoformat()}))
    stage.run(2).ray(FIRST_ATTEMPT)
    stage.serve(start=40)
    assert stage.finish().verdict == "passed"


@pytest.mark.parametrize("seen_by", ["Kubernetes", "Ray"])
def test_nothing_fails_while_a_node_is_lost(seen_by):
    stage = serving().run(30)
    stage.publish(worker(stage, changes={"spec/nodeName": "n"}))
    if seen_by == "Ray":
        stage.ray(RUNNING, nodes=(RayNode(ip="192.0.2.1", alive=False),))
    else:
        stage.publish(manifest("Node", "n", None, {"metadata/namespace": ""}, status={"conditions": [NOT_READY]}))
    stage.side.answers = {"499": 0.6}
    assert not stage.finish().failure


NOT_READY = conditions(Ready="")[0] | {"status": "Unknown"}


@pytest.mark.parametrize(
    ("name", "was_ready", "crashes", "verdict"),
    [
        ("new-head", False, 2, "waiting"),
        ("new-head", False, 3, "PodsCrash"),
        ("new-head", True, 4, "waiting"),
        ("new-head", True, 5, "PodsCrash"),
        ("w", False, 3, "PodsCrash"),
    ],
)
def test_pods_of_a_new_cluster_that_keep_crashing(name, was_ready, crashes, verdict):
    stage = Stage(NEW_CLUSTER, rate=0).run(120)
    stage.begin()
    for restarts in range(crashes):
        stage.publish(worker(stage, name, "ready" if was_ready else "pending"))
        stage.run(15).publish(worker(stage, name, "unready", changes=exited(stage, restarts=restarts)))
    assert stage.verdict == verdict


@pytest.mark.parametrize("excuse", ["another works", "the head was killed"])
def test_a_worker_that_crashes_for_another_reason(excuse):
    stage = Stage(NEW_CLUSTER, rate=0).run(120)
    stage.begin()
    stage.publish(worker(stage, "new-head" if "head" in excuse else "other"))
    if "head" in excuse:
        stage.publish(worker(stage, "new-head", "unready", changes=exited(stage, 137)))
    for restarts in range(5):
        stage.run(15).publish(worker(stage, "w", "unready", changes=exited(stage, restarts=restarts)))
    assert stage.verdict == "waiting"


@pytest.mark.parametrize(
    ("image", "reason", "message", "verdict"),
    [
        ("ray:typo", "ErrImagePull", 'rpc error: code = NotFound desc = failed to pull "ray:typo"', "ImageMissing"),
        ("ray:typo", "ErrImageNeverPull", "is not present with pull policy of Never", "ImageMissing"),
        ("ray::", "InvalidImageName", "invalid reference format", "ImageMissing"),
        ("ray:new", "ErrImagePull", "dial tcp: i/o timeout", "waiting"),
        ("ray:new", "ImagePullBackOff", "429 Too Many Requests", "waiting"),
        ("ray:2.61.0", "ErrImagePull", "manifest unknown", "waiting"),
        ("ray:new", "ContainerCreating", "", "waiting"),
    ],
)
def test_an_image_that_does_not_exist(image, reason, message, verdict):
    stage = Stage(NEW_CLUSTER, rate=0).run(120)
    stage.begin()
    status = [{"name": "ray", "state": {"waiting": {"reason": reason, "message": message}}}]
    stage.publish(
        worker(stage, "new-head", "pending", image=image, age=0, changes={"status/containerStatuses": status})
    )
    assert stage.run(29).verdict == "waiting"
    assert stage.run(1).verdict == verdict


# Requests


@WAYS
@pytest.mark.parametrize(
    ("protocol", "answers", "verdict"),
    [
        ("http", ALL_FAIL, "RequestsFail"),
        ("http", {"503": 1}, "RequestsFail"),
        ("http", {"500": 0.3}, "RequestsFail"),
        ("http", {"499": 1}, "RequestsHang"),
        ("http", {HANGS: 1}, "RequestsHang"),
        ("http", {"404": 1}, "passed"),
        ("http", {"500": 0.02}, "passed"),
        ("grpc", {"INTERNAL": 1}, "RequestsFail"),
        ("grpc", {"DEADLINE_EXCEEDED": 1}, "RequestsHang"),
        ("grpc", {"INVALID_ARGUMENT": 1}, "passed"),
    ],
)
def test_what_callers_get(way, protocol, answers, verdict):
    stage = serving(way, answers, rate=50, errors=0.02, protocol=protocol).finish()
    assert stage.verdict == verdict
    assert (stage.failed_at or stage.passed_at) <= 60
    assert not (stage.failure and stage.passed_at), "it passed before it failed"


def test_the_failure_says_what_was_compared():
    failure = serving(IN_PLACE, ALL_FAIL, rate=100, errors=0.02).finish().failure
    assert failure.summary == (
        f'requests to app "chat" fail (all {failure.requests.total:,} requests failed, against 2% before)'
    )


def test_a_rolling_update_fails_on_its_first_bad_replica_but_not_for_being_one_short():
    for answers, verdict in (({"500": 0.2}, "RequestsFail"), ({"503": 0.3, "499": 0.3}, None)):
        stage = Stage(rate=20).run(120)
        stage.begin()
        stage.submit()
        stage.ray(app("DEPLOYING", "UPDATING", 4, 5))
        stage.run(20).side.answers = answers
        assert (stage.run(60).failure and stage.failure.reason) == verdict


@WAYS
def test_a_fault_that_comes_minutes_later_still_counts(way):
    stage = serving(way, rate=20).run(200)
    stage.side.answers = ALL_FAIL
    assert stage.passed_at and stage.run(45).verdict == "RequestsFail"


@pytest.mark.parametrize("seed", range(5))
def test_a_burst_of_errors_does_not(seed):
    stage = serving(rate=1000, seed=seed).run(60 + seed)
    stage.side.answers = ALL_FAIL
    stage.run(6).side.answers = {}
    assert stage.finish().verdict == "passed"


def test_requests_that_time_out_during_the_build_are_no_excuse_for_errors():
    stage = Stage(rate=20).run(120)
    stage.old.answers = {"499": 0.8}
    stage.release(build=30)
    stage.serve(ALL_FAIL)
    assert stage.finish().verdict == "RequestsFail"


def test_more_callers_than_ever_are_no_fault_of_the_release():
    stage = serving(rate=20).run(30)
    stage.rate, stage.side.answers = 100, {"503": 0.6}
    assert not stage.finish().failure


def test_callers_who_leave_long_streams():
    assert serving(IN_PLACE, {"499": 0.6}, seconds=130).finish().verdict == "passed"


def test_the_wait_for_a_replica_that_was_scaled_to_zero():
    stage = released(rate=0)
    stage.serve(state=app("RUNNING", "HEALTHY", 0, 0))
    stage.run(30).ray(app("RUNNING", "UPSCALING"))
    stage.rate, stage.side.without_replica = 5, "499"
    stage.run(90).ray(RUNNING)
    assert stage.finish().verdict == "passed"


def test_a_canary_is_compared_with_the_old_side_at_the_same_time():
    for share in (0.3, 1):
        stage = serving(CANARY, rate=50).run(30)
        stage.side.answers = stage.old.answers = {"500": share}
        assert not stage.finish().failure


def test_errors_of_a_bad_release_are_neither_usual_nor_its_fixs():
    for answers, verdict in ((None, "passed"), (ALL_FAIL, "RequestsFail")):
        stage = serving(IN_PLACE, ALL_FAIL).finish()
        stage.begin()
        stage.submit()
        stage.ray(app("DEPLOYING", "UPDATING", 4, 5))
        stage.serve(answers, start=40)
        assert stage.finish().verdict == verdict


@pytest.mark.parametrize(("before", "verdict"), [(0.02, "RequestsFail"), (1, None)])
def test_the_stored_baseline_outlasts_the_ledger(before, verdict):
    stage = serving(IN_PLACE, ALL_FAIL, errors=before)
    stage.ledger.view.history.histories["RayService/ray"] = History()
    assert (stage.finish().failure and stage.failure.reason) == verdict


@pytest.mark.parametrize(("readable", "verdict"), [(True, "RequestsFail"), (False, None)])
def test_with_no_requests_before_it_matters_whether_they_could_be_counted(readable, verdict):
    stage = Stage(rate=0)
    if not readable:
        stage.old.pods, stage.old.unread = 0, {"old-head": "timed out"}
    stage.run(120).release()
    stage.serve(ALL_FAIL)
    stage.rate, stage.old.pods, stage.old.unread = 5, 1, {}
    assert (stage.finish().failure and stage.failure.reason) == verdict


# Passing


@WAYS
def test_with_no_traffic_it_passes_once_that_is_known(way):
    assert serving(way, rate=0).finish().passed_at == 25


@WAYS
def test_metrics_that_cannot_be_read_neither_pass_nor_fail_it(way):
    stage = serving(way, ALL_FAIL)
    stage.side.pods, stage.side.unread = 0, {"head": "timed out"}
    stage.finish()
    assert (stage.passed_at, stage.verdict) == (None, "waiting")
    assert stage.result.waiting == "its metrics cannot be read: timed out"


def test_a_canary_that_gets_none_of_many_requests_does_not_pass():
    stage = released(CANARY, rate=50)
    stage.serve(share=0)
    assert (stage.finish().passed_at, stage.verdict) == (None, "waiting")


def test_each_step_of_a_canary_waits_for_its_own_requests():
    stage = serving(CANARY, rate=50).run(30)
    assert stage.verdict == "passed"
    stage.since, stage.share, stage.passed_at = stage.now, 0.5, None
    assert 10 <= stage.run(60).passed_at <= 45
