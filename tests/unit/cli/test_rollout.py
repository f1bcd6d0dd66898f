"""What `rayledger rollout` concludes from a RayService. The API server's part is in tests/cluster."""

import json
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from rayledger.commands.rollout import VERBS
from rayledger.parsing import call_verb
from rayledger.rendering.progress import describe
from rayledger.rendering.revisions import print_changes
from rayledger.rollout import controls, following, ownership, undoing
from rayledger.rollout.following import Wish, follow
from rayledger.rollout.history import masked_changes
from rayledger.rollout.live import Conflict, ServiceState, Unavailable, as_service
from rayledger.rollout.progress import progress_of
from rayledger.rollout.readings import reading_of
from rayledger_core.ray import labels
from rayledger_core.state.release_failures import ABORTED, Failure, RequestCounts
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom
from rayledger_runtime.errors import UserError
from tests.support.manifests import ray_service

NOW = datetime(2026, 3, 1, 14, tzinfo=UTC)
LONG_AGO = NOW - timedelta(hours=1)
SERVED = {"serving_at": LONG_AGO, "passed_at": LONG_AGO}
FAILING = {"failure": Failure(reason=ABORTED, at=NOW), "rollback_to": 1}
ROLLED_BACK = FAILING | {"restored_at": NOW}
INCREMENTAL = {"upgradeStrategy": {"type": "NewClusterWithIncrementalUpgrade"}}
AT_A_STEP = {
    "activeServiceStatus": {"rayClusterName": "old", "trafficRoutedPercent": 75, "targetCapacity": 100},
    "pendingServiceStatus": {"rayClusterName": "new", "trafficRoutedPercent": 25, "targetCapacity": 50},
}


def body(app, **metadata):
    manifest = ray_service("chat", apps=(app,))
    manifest["metadata"] |= {"namespace": "ml", "uid": "u", "resourceVersion": "1", "generation": 7} | metadata
    return manifest


def revision(number, app=None, **fields):
    service = as_service(body(app or f"v{number}"))
    facts = {"cluster": BuiltFrom.of(service), "config_id": service.serve.config_id, "apps": service.serve.apps}
    return Revision(
        number=number, generation=number, slot=number, started_at=LONG_AGO, **facts, **{"stored": 1} | fields
    )


def condition(type, reason, status="True", message=""):
    return {"type": type, "status": status, "reason": reason, "message": message or reason}


def state(*later, app=None, conditions=(), status=None, spec=None, writers=(), acknowledged=None, **annotations):
    """Revision 1 is good. The spec names the last revision, or `app`."""
    items = (revision(1, **SERVED), *later)
    record = Revisions(uid="u", sequence=1, items=items, acknowledged=acknowledged or {})
    ours = {f"{labels.PREFIX}{key.replace('_', '-')}": value for key, value in annotations.items()}
    fields = [{"manager": manager, "time": f"2026-03-01T13:00:0{at}Z"} for at, manager in enumerate(writers)]
    manifest = body(app or items[-1].apps[0], annotations=record.annotation() | ours, managedFields=fields)
    manifest["spec"] |= spec or {}
    manifest["status"] = {"observedGeneration": 7, "conditions": list(conditions)} | (status or {})
    return ServiceState(as_service(manifest), ())


UNDER_WAY = state(revision(2, rollback_to=1))
COMPLETE = state(revision(2, rollback_to=1, **SERVED))
TAKEN_BACK = state(revision(2, **ROLLED_BACK), conditions=[condition("Stalled", "RolledBack")])

PHASES = {
    "complete": (COMPLETE, "succeeded", "Complete"),
    "an edit that was not seen": (state(status={"observedGeneration": 6}), "pending", "Pending"),
    "an edit that fixes a rollback": (state(revision(2, **ROLLED_BACK), app="v3"), "pending", "Pending"),
    "an edit that a pause holds": (state(app="v2", rollout_paused="true"), "pending", "Paused"),
    "an edit to a service that is left alone": (state(app="v2", paused="true"), "pending", "Paused"),
    "an invalid edit": (state(app="v2", conditions=[condition("Stalled", "Invalid")]), "failed", "Stalled"),
    "under way": (UNDER_WAY, "pending", "Progressing"),
    "not yet passed": (state(revision(2, serving_at=NOW)), "pending", "Analyzing"),
    "complete, and down since": (state(conditions=[condition("Ready", "Zero", "False")]), "pending", "Waiting"),
    "complete, and stalled since": (state(conditions=[condition("Stalled", "AppFailed")]), "failed", "Stalled"),
    "rolled back": (TAKEN_BACK, "failed", "RolledBack"),
    "a canary that still has traffic": (state(revision(2, **ROLLED_BACK), status=AT_A_STEP), "failed", "RollingBack"),
    "a retry that was not seen": (state(revision(2, **ROLLED_BACK), retry="2"), "pending", "Pending"),
    "a retry whose status is stale": (
        state(revision(2, **ROLLED_BACK), revision(3, "v2"), conditions=[condition("Stalled", "RolledBack")]),
        "pending",
        "Progressing",
    ),
    "suspended": (state(spec={"suspend": True}), "failed", "Suspended"),
}


@pytest.mark.parametrize("case", PHASES)
def test_how_a_release_stands(case):
    seen, *expected = PHASES[case]
    found = progress_of(seen)
    assert [found.outcome, found.phase] == expected


def test_a_step_is_one_line():
    counted = revision(2, requests=RequestCounts(total=1200, failed=3))
    seen = state(counted, status=AT_A_STEP, conditions=[condition("Reconciling", "Step", message="it waits")])
    assert describe(progress_of(seen)) == (
        "revision 2 Progressing | traffic 75% old, 25% new | capacity 100% old, 50% new | it waits "
        "| 3 of 1,200 requests failed"
    )


@pytest.fixture
def last_of(monkeypatch):
    """Follows these states, a second apart and the last for ever. Returns how it ended, and after how long."""
    clock = SimpleNamespace(now=0)
    clock.monotonic, clock.sleep = lambda: clock.now, lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(following, "time", clock)

    def run(*states, **wish):
        def take(_):
            if (seen := states[min(int(clock.now), len(states) - 1)]) is None:
                raise Unavailable("no answer")
            return reading_of(seen)

        clock.now = 0
        *_, last = follow(SimpleNamespace(take=take, can_change=True), Wish(**wish))
        return last.progress.outcome, last.progress.phase, last.progress.revision, clock.now

    return run


def test_a_failure_counts_even_if_it_was_put_right_while_the_connection_was_down(last_of):
    undone = state(revision(2, **ROLLED_BACK, ended_at=NOW), revision(3, "v1", **SERVED))
    unseen = state(app="v2", status={"observedGeneration": 6})
    for first in (UNDER_WAY, unseen):
        assert last_of(first, None, None, undone) == ("failed", "RolledBack", 2, 3)
    assert last_of(undone) == ("succeeded", "Complete", 3, 0)
    assert last_of(state(revision(2, **ROLLED_BACK), app="v1"), undone) == ("succeeded", "Complete", 3, 1)


def test_it_follows_a_newer_release_unless_it_is_pinned(last_of):
    newer = state(revision(2, ended_at=NOW), revision(3, **SERVED))
    assert last_of(UNDER_WAY, newer) == ("succeeded", "Complete", 3, 1)
    assert last_of(UNDER_WAY, newer, revision=2) == ("failed", "Superseded", 2, 1)
    assert last_of(COMPLETE, revision=9)[:2] == ("failed", "Unknown")


def test_a_rollback_is_followed_but_not_for_ever(last_of):
    going_back = state(revision(2, **FAILING))
    assert last_of(going_back, going_back, TAKEN_BACK) == ("failed", "RolledBack", 2, 2)
    assert last_of(going_back) == ("failed", "RollingBack", 2, following.ROLLBACK_PATIENCE_SECONDS)
    assert last_of(going_back, watch=False) == ("failed", "RollingBack", 2, 0)


def test_the_timeout_holds_with_and_without_answers(last_of):
    assert last_of(UNDER_WAY, timeout=timedelta(seconds=5)) == ("failed", "TimedOut", 2, 5)
    assert last_of(UNDER_WAY, None, timeout=timedelta(seconds=5)) == ("failed", "TimedOut", 2, 5)
    assert last_of(UNDER_WAY, watch=False) == ("pending", "Progressing", 2, 0)


def test_draining_is_waited_for_only_on_request(last_of):
    draining = state(revision(2, **SERVED), conditions=[condition("Draining", "WaitingForRequests")])
    assert last_of(draining, COMPLETE) == ("succeeded", "Complete", 2, 0)
    assert last_of(draining, COMPLETE, drained=True) == ("succeeded", "Complete", 2, 1)


def abort(seen):
    return controls.abort(seen, NOW)


def promote(seen):
    return controls.promote(seen, full=False)


@pytest.mark.parametrize(
    ("verb", "seen", "words"),
    [
        (controls.retry, UNDER_WAY, "nothing to retry"),
        (controls.retry, state(revision(2, **ROLLED_BACK), rollout_paused="true"), "is paused"),
        (abort, COMPLETE, "revision 2 is complete"),
        (abort, TAKEN_BACK, "has failed already"),
        (abort, state(revision(2)), "nothing to go back to"),
        (abort, state(revision(2, rollback_to=1, serving_at=LONG_AGO, passed_at=LONG_AGO)), "rollout undo"),
        (abort, state(revision(2, rollback_to=1), status={"observedGeneration": 6}), "has not seen the last edit"),
        (abort, state(revision(2, rollback_to=1), paused="true"), labels.PAUSED),
        (promote, COMPLETE, "nothing to promote"),
        (promote, TAKEN_BACK, "has failed"),
        (promote, UNDER_WAY, "--full"),
        (controls.resume, COMPLETE, "is not paused"),
        (controls.pause, state(rollout_paused="true", acknowledged={labels.ROLLOUT_PAUSED: "true"}), "already paused"),
        (controls.require_managed, state(writers=["rayledger", labels.KUBERAY_MANAGER]), "does not manage"),
        (controls.require_managed, state(spec={"managedBy": "kueue.x-k8s.io/multikueue"}), "does not manage"),
        (controls.require_managed, ServiceState(as_service(body("v1"))), "no operator"),
        (lambda seen: undoing.target_of(seen, None), state(), "nothing to go back to"),
        (lambda seen: undoing.target_of(seen, 5), COMPLETE, "these are: 1, 2"),
    ],
)
def test_what_makes_no_sense_is_refused(verb, seen, words):
    with pytest.raises(UserError, match=words) as refusal:
        verb(seen)
    assert refusal.value.exit_code == 1


def test_a_service_that_was_taken_over_is_managed():
    assert state(writers=[labels.KUBERAY_MANAGER, "rayledger"]).managed


def test_a_promotion_names_its_step_and_is_acknowledged_by_the_record_alone():
    at_a_step = {"status": AT_A_STEP, "spec": INCREMENTAL}
    request = promote(state(revision(2), **at_a_step))
    assert (request.annotation, request.value) == (labels.PROMOTE, "2:25")
    assert request.acknowledgement(state(revision(2), promote="2:25", **at_a_step)) is None
    assert "25%" in request.acknowledgement(state(revision(2), acknowledged={labels.PROMOTE: "2:25"}))
    assert promote(state(revision(2), promote="2", **at_a_step)).value == "2"


def test_an_abort_that_another_release_overtook_claims_nothing():
    request = abort(UNDER_WAY)
    assert request.acknowledgement(state(revision(2, rollback_to=1), abort="2")) is None
    with pytest.raises(UserError, match="was not aborted"):
        request.acknowledgement(state(revision(2, ended_at=NOW), revision(3)))


def test_undo_skips_what_failed_what_was_not_kept_and_what_the_spec_is():
    later = revision(2, **SERVED), revision(3, **SERVED, stored=0), revision(4, **FAILING), revision(5, **SERVED)
    assert undoing.target_of(state(*later), None).number == 2


@pytest.mark.parametrize(("generation", "patches"), [(7, 2), (8, 1)], ids=["a new status", "a new spec"])
def test_undo_tries_again_only_if_the_spec_is_as_it_was(generation, patches):
    versions = []

    def patch(operations, manager, dry_run):
        versions.append(operations[0]["value"])
        if len(versions) == 1:
            raise Conflict("changed")

    newer = ServiceState(as_service(body("v2", generation=generation, resourceVersion="2")))
    live = SimpleNamespace(patch=patch, read=lambda: newer)
    undo = undoing.Undo(COMPLETE.service, revision(1), body("v1")["spec"], "undo")
    if patches == 1:
        with pytest.raises(UserError, match="nothing was undone"):
            undoing.write(live, undo, dry_run=False)
    else:
        undoing.write(live, undo, dry_run=False)
    assert versions == ["1", "2"][:patches]


def random_spec(rng, depth=3):
    def value():
        return random_spec(rng, depth - 1) if depth and rng.random() < 0.5 else rng.choice([1, 2, "a", [1], [1, 2]])

    return {key: value() for key in "abcd" if rng.random() < 0.7}


@pytest.mark.parametrize("seed", range(20))
def test_kubectls_record_follows_an_undo_and_gains_nothing_that_others_wrote(seed):
    rng = random.Random(seed)
    applied, restored, others = random_spec(rng), random_spec(rng), {"suspend": True}
    manifest = body("v1", annotations={ownership.LAST_APPLIED: json.dumps({"kind": "RayService", "spec": applied})})
    after = ownership.last_applied_after(as_service(manifest | {"spec": applied | others}), restored | others)
    assert json.loads(after) == {"kind": "RayService", "spec": restored}


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "Flux"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "a"}, "annotations": {"meta.helm.sh/release-name": "a"}}, "Flux"),
        ({"annotations": {"meta.helm.sh/release-name": "chat"}}, "Helm"),
        ({"labels": {"app.kubernetes.io/instance": "chat"}, "managedFields": [{"manager": "kubectl"}]}, ""),
    ],
)
def test_the_tool_that_owns_the_object_is_named(metadata, tool):
    assert ownership.owner_warning(as_service(body("v1", **metadata))).partition(" owns")[0] == tool


def test_changes_show_no_secret_and_obey_no_control_character(capsys):
    def spec(secret, image):
        head = {"containers": [{"name": "ray", "image": image, "env": [{"name": "DB", "value": secret}]}]}
        app = {"name": "a", "runtime_env": {"working_dir": f"https://me:{secret}@host/{image}.zip"}}
        config = json.dumps({"applications": [app | {"args": {"password": secret}}]})
        return {"serveConfigV2": config, "rayClusterConfig": {"headGroupSpec": {"template": {"spec": head}}}}

    print_changes(masked_changes(spec("hunter2-old", "one"), spec("hunter2-new", "two\x07")))
    printed = capsys.readouterr().out
    assert "hunter2" not in printed
    assert "masked:" not in printed
    assert "env[DB].value changed (masked)" in printed
    assert r"image one -> two\x07" in printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("stauts rayservice/chat", "did you mean `status`?"),
        ("-n ml undo raycluster/chat", "is not a RayService"),
        ("--namespace=a,b pause rayservice chat", "one namespace"),
        ("status rayservice/.. -o=json -w", "is not a name"),
        ("status rayservice/chat --timeout 30", "with its unit"),
        ("status rayservice/chat --watch=maybe", "true or false"),
        ("abort rayservice/chat --dry-run", "no Kubernetes cluster is configured"),
    ],
)
def test_bad_arguments_are_named(arguments, words, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(UserError) as error:
        call_verb(VERBS, "rollout", arguments.split())
    assert words in str(error.value)
    assert error.value.exit_code == 2
