"""Revisions and rollback: what is recorded at each turn of a release, and what the clusters then run."""

import base64
import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from rayledger_core.builders import recipes
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.ray import keyed_digests, labels, stored_revisions
from rayledger_core.ray.serve_config import summarize
from rayledger_core.state.release_failures import Baseline, Failure
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState
from tests.simulation.manifests import group, serve_config
from tests.support.building import edited
from tests.support.planning import (
    HOUR,
    NOW,
    OUTPUT,
    Row,
    Tried,
    ago,
    check,
    check_output_is_masked,
    describe,
    plan_row,
    table,
)
from tests.unit.core.planners.test_service import (
    CONFIG,
    INVALID,
    NEW,
    NEW_CLUSTER,
    NEW_IMAGE,
    NEW_RUNS,
    PROMOTED,
    SERVING,
    cluster,
    head,
    old,
    ray_runs,
    sent,
    service,
    traffic_to,
)

EDITED = {"spec/serveConfigV2": serve_config("chat", "embed"), "metadata/generation": 2}
RECORD = "annotate rayservice/ray revisions"
COPY = "annotate raycluster/old revisions"
STORE = "update Secret from revision"
SEND = ["update Secret from serve-config", "annotate raycluster/old serve", "send config to old: new-config"]
STEPS = "NewClusterWithIncrementalUpgrade"
OPTIONS = {"gatewayClassName": "traefik", "stepSizePercent": 25, "intervalSeconds": 5}
INCREMENTAL = {
    "spec/upgradeStrategy": {"type": STEPS, "clusterUpgradeOptions": OPTIONS},
    f"{CONFIG}/enableInTreeAutoscaling": True,
}
FAILURE = Failure(reason="Aborted", at=NOW, error=OUTPUT)


def before(seconds):
    return NOW - timedelta(seconds=seconds)


def revision(number, changes=None, **fields):
    spec = service(changes)
    config, generation = summarize(spec), spec["metadata"]["generation"]
    built_from = BuiltFrom.model_validate_json(cluster("any", changes)["metadata"]["annotations"][labels.BUILT_FROM])
    fields = {"stored": generation, "slot": number - 1, "started_at": before(20)} | fields
    about = {"cluster": built_from, "config_id": config.config_id, "apps": config.apps}
    return Revision(number=number, generation=generation, **about, **fields)


def good(number=1, changes=None, **fields):
    times = dict.fromkeys(("started_at", "serving_at", "passed_at"), before(HOUR))
    return revision(number, changes, **times | fields)


def under_way(changes, **fields):
    return good(ended_at=before(20)), revision(2, changes, rollback_to=1, **fields)


def record(*items, uid="RayService/ray", sequence=5):
    return Revisions(uid=uid, sequence=sequence, items=items).annotation()


def with_record(changes, items, **asked):
    annotations = {f"rayledger.io/{name.replace('_', '-')}": value for name, value in asked.items()}
    return service(changes, annotations=record(*items) | annotations)


def row(*args, **options):
    return Row(*args, records_revisions=True, **options)


def recorded(*given):
    actions = plan_row(row("", list(given), []))[0].actions
    (action,) = (each for each in actions if each.lane == "revisions")
    return Revisions.model_validate_json(action.metadata["annotations"][labels.REVISIONS])


def sources(*given):
    """The revision that each object is built from. None is the spec."""
    recipes = (each.recipe for each in plan_row(Row("", list(given), []))[0].actions if each.do in ("create", "update"))
    return {each.builder: each.revision and (each.revision.number, each.revision.secret) for each in recipes}


RUNS_EDIT = [
    old(accepted=sent(EDITED, 10)),
    head("old"),
    ray_runs("old", chat="RUNNING", embed="RUNNING"),
    *traffic_to("old"),
]
ON_NEW = [
    cluster("new", NEW_IMAGE, age=60, annotations=PROMOTED, accepted=sent()),
    head("new"),
    NEW_RUNS,
    *traffic_to("new"),
]
RETIRING = cluster("old", annotations=PROMOTED | {"rayledger.io/retire-at": ago(-30)}, accepted=sent())
REFUSALS = [Tried("failed", seconds, "denied by a webhook") for seconds in (15, 14, 12, 8, 0)]


@table(
    row("the first revision does not hold up the first cluster", [service()], [NEW_CLUSTER, STORE, RECORD]),
    row(
        "a service that runs already becomes a revision, and nothing else changes",
        [service(), *SERVING],
        [STORE, RECORD],
    ),
    row("a release is recorded before it changes anything", [with_record(EDITED, [good()]), *SERVING], [STORE, RECORD]),
    row(
        "the active cluster gets a copy of the record",
        [with_record(None, [good()]), *SERVING],
        [COPY],
        {"Stalled": None, "Reconciling": None},
    ),
    row(
        "one error of the API server does not send a release out unrecorded",
        [with_record(EDITED, [good()]), *SERVING, Tried("failed", 2, "etcdserver: leader changed")],
        [STORE, RECORD],
    ),
    row(
        "a record that it keeps refusing does not hold up the release",
        [with_record(EDITED, [good()]), *SERVING, *REFUSALS],
        SEND,
    ),
    Row("then the release goes out", [with_record(EDITED, under_way(EDITED)), *SERVING], SEND),
    Row(
        "a failed edit is replaced by the last good config",
        [with_record(EDITED, under_way(EDITED, failure=FAILURE)), *RUNS_EDIT],
        ["event RolledBack", *SEND],
    ),
    Row(
        "even if the spec has become invalid since",
        [with_record(EDITED | INVALID, under_way(EDITED, failure=FAILURE)), *RUNS_EDIT],
        ["event InvalidRayServiceSpec", "event RolledBack", *SEND],
    ),
    Row(
        "and even if the rollout is paused",
        [with_record(EDITED, under_way(EDITED, failure=FAILURE), rollout_paused="true"), *RUNS_EDIT],
        ["event RolledBack", *SEND],
    ),
    Row(
        "it then stays stalled, and the failed config is not sent again",
        [with_record(EDITED, under_way(EDITED, failure=FAILURE)), *SERVING],
        ["event RolledBack"],
        {"Stalled": "True RolledBack", "Ready": "True NonZeroServeEndpoints", "observedGeneration": 2},
    ),
    Row(
        "a rollback that is refused says so first",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)), *ON_NEW, Tried("failed", message="no Secret")],
        ["event RollbackFailed"],
        {"Stalled": "True RollbackFailed"},
    ),
    Row(
        "a failed cluster that never served is deleted",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)), *SERVING, NEW, head("new"), NEW_RUNS],
        ["event RolledBack", "delete raycluster/new"],
    ),
    Row(
        "one that has the traffic gives it back to the old cluster",
        [
            with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)),
            *(RETIRING, head("old"), ray_runs("old", chat="RUNNING"), *ON_NEW),
        ],
        ["event RolledBack", "update Service from serve-service"],
    ),
    Row(
        "even if someone has deleted it",
        [
            with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)),
            *(RETIRING, head("old"), ray_runs("old", chat="RUNNING"), *traffic_to("new", 0)),
        ],
        ["event RolledBack", "update Service from serve-service"],
    ),
    Row(
        "the old one is not given up while Ray has yet to be asked",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)), RETIRING, head("old"), *ON_NEW],
        ["event RolledBack"],
    ),
    Row(
        "or serves until a cluster has been made from the last good revision",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE)), *ON_NEW],
        ["event RolledBack", NEW_CLUSTER],
    ),
    Row(
        "a paused rollout starts no release",
        [with_record(EDITED, [good()], rollout_paused="true"), *SERVING],
        [],
        {"Reconciling": "True RolloutPaused"},
    ),
    Row(
        "and moves no traffic",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE), rollout_paused="true"), *SERVING, NEW, head("new"), NEW_RUNS],
        [],
        {"Reconciling": "True RolloutPaused"},
    ),
    Row(
        "unless it is promoted",
        [
            with_record(NEW_IMAGE, under_way(NEW_IMAGE), rollout_paused="true", promote="2"),
            *(*SERVING, NEW, head("new"), NEW_RUNS),
        ],
        ["annotate raycluster/new promoted-at", "update Service from serve-service"],
    ),
    row(
        "an aborted cluster gets no traffic, even if it is ready",
        [with_record(NEW_IMAGE, under_way(NEW_IMAGE), abort="2"), *SERVING, NEW, head("new"), NEW_RUNS],
        [COPY, RECORD],
    ),
    row(
        "a release that fails is not sent in the same pass, which would hold up its rollback",
        [with_record(EDITED, under_way(EDITED), abort="2"), *SERVING],
        [COPY, RECORD],
    ),
    Row(
        "an abort of another revision does nothing",
        [with_record(EDITED, under_way(EDITED), abort="1"), *SERVING],
        SEND,
    ),
    Row(
        "nor does one after the window",
        [with_record(EDITED, under_way(EDITED, serving_at=before(301), passed_at=before(270)), abort="2"), *RUNS_EDIT],
        [],
        {"Stalled": None},
    ),
    Row(
        "a retry sends the spec again",
        [with_record(EDITED, under_way(EDITED, failure=FAILURE), retry="2"), *SERVING],
        SEND,
    ),
)
def test_releases(row):
    check(row)


def test_what_is_brought_back_is_built_from_the_revisions_secret():
    first = (1, "ray-revision-slot-0")
    assert sources(with_record(EDITED, under_way(EDITED, failure=FAILURE)), *RUNS_EDIT) == {"serve-config": first}
    assert sources(with_record(NEW_IMAGE, under_way(NEW_IMAGE, failure=FAILURE))) == {"service-cluster": first}
    assert sources(with_record(NEW_IMAGE, [good()], rollout_paused="true")) == {"service-cluster": first}
    assert sources(with_record(NEW_IMAGE, under_way(NEW_IMAGE))) == {"service-cluster": None}


def test_a_rollback_keeps_an_appended_group_and_so_needs_no_new_cluster():
    grown = EDITED | {f"{CONFIG}/workerGroupSpecs": [group(), group() | {"groupName": "more"}]}
    running = cluster("old", grown, annotations=PROMOTED, accepted=sent(grown))
    given = with_record(grown, under_way(grown, failure=FAILURE)), *RUNS_EDIT, running
    assert list(sources(*given)) == ["serve-config"]


def test_a_canary_that_fails_does_not_leave_its_appended_group_on_the_old_cluster():
    grown = EDITED | INCREMENTAL | {f"{CONFIG}/workerGroupSpecs": [group(), group() | {"groupName": "more"}]}
    running = cluster("old", INCREMENTAL, annotations=PROMOTED, accepted=sent())
    record = (
        good(1, INCREMENTAL, ended_at=before(20)),
        revision(2, grown, rollback_to=1, failure=FAILURE, strategy=STEPS),
    )
    plan, _ = plan_row(Row("", [with_record(grown, record), *SERVING, running], []))
    assert "event RolledBack" in map(describe, plan.actions)
    assert [each.because for each in plan.actions if each.lane == "cluster"] == []


def test_a_strategy_that_changed_before_the_failure_is_no_reason_to_retry():
    edit = EDITED | {"spec/upgradeStrategy": {"type": "NewCluster"}, "metadata/generation": 3}
    items = recorded(with_record(edit, under_way(EDITED), abort="2"), *RUNS_EDIT).items
    assert sources(with_record(edit, items), *RUNS_EDIT) == {"serve-config": (1, "ray-revision-slot-0")}


def test_a_release_that_is_recorded_late_can_still_be_rolled_back():
    refusals = [replace(each, seconds_ago=each.seconds_ago + 60) for each in REFUSALS]
    assert recorded(with_record(NEW_IMAGE, [good()]), *SERVING, *refusals).latest.rollback_to == 1


def test_the_clusters_own_copy_of_a_config_stands_in_for_a_revisions_secret_that_is_gone():
    failed = with_record(EDITED, under_way(EDITED, failure=FAILURE))
    gone = Tried("failed", 2, "secret/ray-revision-slot-0 no longer holds revision 1", reaches_ray=False)
    for running in (RUNS_EDIT, [*SERVING, ray_runs("old", incarnation="second")]):
        actions = plan_row(Row("", [failed, *running, gone], []))[0].actions
        assert [each.do for each in actions if each.lane == "serve/old"] == ["patch-metadata", "submit-serve-config"]


@pytest.mark.parametrize(
    ("embed", "second", "goes_back"),
    [("DEPLOY_FAILED", {}, True), ("RUNNING", {"failure": FAILURE}, True), ("DEPLOYING", {}, False)],
)
def test_a_new_cluster_does_not_leave_the_old_one_with_a_bad_edit_from_just_before(embed, second, goes_back):
    third = EDITED | NEW_IMAGE | {"metadata/generation": 3}
    items = *under_way(EDITED, ended_at=before(5), **second), revision(3, third, rollback_to=1)
    running = *RUNS_EDIT, ray_runs("old", chat="RUNNING", embed=embed), cluster("new", third, age=5)
    expected = {"serve-config": (1, "ray-revision-slot-0")} if goes_back else {}
    assert sources(with_record(third, items), *running) == expected


BOTH = {"spec/serveConfigV2": serve_config("chat", "embed")}
ONE_BROKEN = {"baseline": Baseline(unhealthy=("embed",)), "app_digests": {"chat": "new", "embed": "same"}}


@pytest.mark.parametrize(("embed", "phase"), [("same", "Analyzing"), ("other", "Progressing")])
def test_an_app_that_was_broken_and_is_untouched_does_not_keep_a_release_open_for_ever(embed, phase):
    edit = {"spec/serveConfigV2": serve_config("embed", "chat"), "metadata/generation": 2}
    items = good(1, BOTH, app_digests={"chat": "old", "embed": embed}), revision(2, edit, rollback_to=1, **ONE_BROKEN)
    running = old(accepted=sent(edit, 10)), ray_runs("old", chat="RUNNING", embed="UNHEALTHY")
    assert recorded(with_record(edit, items, rollout_paused="true"), *SERVING, *running).latest.phase == phase


def test_nor_does_it_keep_the_traffic_on_a_failed_cluster():
    items = good(1, BOTH), revision(2, BOTH | NEW_IMAGE, rollback_to=1, failure=FAILURE, **ONE_BROKEN)
    retiring = edited(RETIRING, {"metadata/annotations": old(accepted=sent(BOTH))["metadata"]["annotations"]})
    retiring["metadata"]["annotations"][labels.RETIRE_AT] = ago(-30)
    standing_by = retiring, head("old"), ray_runs("old", chat="RUNNING", embed="UNHEALTHY")
    given = [with_record(BOTH | NEW_IMAGE, items), *standing_by, *ON_NEW]
    check(Row("", given, ["event RolledBack", "update Service from serve-service", "event AppFailing"]))


@pytest.mark.parametrize("strategy", ["None", "NewCluster"])
def test_a_cluster_config_that_the_strategy_held_back_can_be_rolled_back_once_it_runs(strategy):
    held = NEW_IMAGE | {"spec/upgradeStrategy": {"type": "None"}}
    first, second = recorded(with_record(held, under_way(NEW_IMAGE, strategy="None")), *SERVING).items
    items = first, second.model_copy(update={"serving_at": before(HOUR), "passed_at": before(HOUR)})
    # Under None, someone has deleted the cluster.
    objects = SERVING if strategy == "NewCluster" else []
    latest = recorded(with_record(held | {"spec/upgradeStrategy": {"type": strategy}}, items), *objects).latest
    assert (latest.number, latest.rollback_to) == (3, 1)
    assert recorded(with_record(held | EDITED | {"metadata/generation": 3}, items), *SERVING).latest.rollback_to == 2


@pytest.mark.parametrize(
    ("changes", "number", "rollback_to"),
    [
        (EDITED, 2, 1),
        (NEW_IMAGE, 2, 1),
        ({f"{CONFIG}/workerGroupSpecs/0/maxReplicas": 7, "metadata/generation": 2}, 2, None),
        ({f"{CONFIG}/workerGroupSpecs/0/replicas": 2, "metadata/generation": 2}, 1, None),
        ({"spec/rayClusterDeletionDelaySeconds": 5, "metadata/generation": 2}, 1, None),
    ],
)
def test_which_edits_are_releases_and_which_can_be_rolled_back(changes, number, rollback_to):
    latest = recorded(with_record(changes, [good()]), *SERVING).latest
    assert (latest.number, latest.rollback_to, latest.stored) == (number, rollback_to, 2)


def test_a_release_whose_app_is_down_does_not_pass_for_want_of_figures():
    failed = ServeApp(status="UNHEALTHY", deployments={"reply": ServeDeployment(status="UNHEALTHY")})
    running = ray_runs("old", chat="RUNNING")
    down = running.model_copy(update={"serve": ServeState(apps=running.serve.apps | {"embed": failed})})
    given = [with_record(EDITED, under_way(EDITED, serving_at=before(100))), *RUNS_EDIT, down]
    assert not any(each.lane == "revisions" for each in plan_row(row("", given, []))[0].actions)


def test_a_release_names_its_change_and_its_cause():
    edit = with_record(NEW_IMAGE, [good()])
    edit["metadata"]["annotations"]["kubernetes.io/change-cause"] = "a newer image"
    latest = recorded(with_record(None, [good()]), *SERVING, edit).latest
    assert latest.changed == ("rayClusterConfig.headGroupSpec.template.spec.containers[ray].image",)
    assert latest.change_cause == "a newer image"
    assert recorded(edit, *SERVING).latest.changed == ("rayClusterConfig",)


def test_going_back_to_the_good_spec_ends_the_stall_and_cannot_be_rolled_back():
    given = [with_record({"metadata/generation": 3}, under_way(EDITED, failure=FAILURE)), *SERVING]
    check(Row("", given, [], {"Stalled": None, "Reconciling": None}))
    latest = recorded(*given).latest
    assert (latest.number, latest.rollback_to, latest.phase) == (3, None, "Complete")


def test_a_second_bad_edit_is_compared_with_the_service_before_the_first():
    baseline = Baseline(unhealthy=("other",))
    again = {"spec/serveConfigV2": serve_config("embed"), "metadata/generation": 3}
    after = recorded(with_record(again, under_way(EDITED, baseline=baseline)), *SERVING)
    assert [each.phase for each in after.items] == ["Complete", "Superseded", "Progressing"]
    assert (after.latest.rollback_to, after.latest.baseline) == (1, baseline)


def test_new_replica_bounds_do_not_clear_the_release_before_them():
    bounds = EDITED | {f"{CONFIG}/workerGroupSpecs/0/maxReplicas": 7, "metadata/generation": 3}
    items = recorded(with_record(bounds, under_way(EDITED, serving_at=before(5))), *RUNS_EDIT).items
    assert items[-1].rollback_to == 1
    after = recorded(with_record(bounds, items, abort="3"), *RUNS_EDIT)
    assert [each.good for each in after.items] == [True, False, False]


def test_the_revisions_outlast_an_edit_that_drops_the_annotations():
    copy = cluster("old", annotations=PROMOTED | record(good(7)), accepted=sent())
    after = recorded(service(EDITED), *SERVING, copy)
    assert (after.sequence, after.latest.number, after.latest.rollback_to) == (6, 8, 7)


@pytest.mark.parametrize("annotations", [record(good(7), uid="another"), {labels.REVISIONS: '{"items": [1'}])
def test_a_record_that_is_copied_or_damaged_is_replaced(annotations):
    assert [each.number for each in recorded(service(annotations=annotations), *SERVING).items] == [1]


@pytest.mark.parametrize("seed", range(10))
def test_the_last_ten_good_revisions_are_kept_each_in_a_slot_of_its_own(seed):
    chance, items, served = random.Random(seed), (good(),), [1]
    for number in range(2, 30):
        edit = {"spec/serveConfigV2": serve_config(f"app{number}"), "metadata/generation": number}
        *kept, latest = recorded(with_record(edit, items)).items
        assert [each.number for each in kept if each.good] == served[-10:]
        assert (latest.number, latest.rollback_to) == (number, served[-1])
        slots = [each.slot for each in (*kept, latest)]
        assert len(set(slots)) == len(slots)
        assert max(slots) < 15
        outcome = chance.choice(({"serving_at": before(HOUR), "passed_at": before(HOUR)}, {"failure": FAILURE}, {}))
        served += [number] * ("passed_at" in outcome)
        items = (*kept, latest.model_copy(update=outcome))


def test_rays_error_is_log_data_in_the_record_the_status_and_the_event():
    stalled = with_record(EDITED, under_way(EDITED, failure=FAILURE, restored_at=NOW))
    check_output_is_masked([stalled, *SERVING])
    assert OUTPUT not in json.dumps(rewrite_output("RayService", stalled, outline))


def test_the_records_digests_are_keyed_and_each_can_be_found_again():
    looks_like_one = ("0123456789abcdef", "fedcba9876543210")
    items = [each.model_copy(update={"apps": looks_like_one}) for each in under_way(EDITED | NEW_IMAGE)]
    plain = with_record(EDITED, items)
    hidden, _, _ = keyed_digests.keyed(b"key", plain, {}, None)
    digests, keyed = keyed_digests.revision_digests(plain), keyed_digests.revision_digests(hidden)
    expected = [(it.cluster.base, it.cluster.groups[0][1], it.cluster.soft, it.config_id) for it in items]
    assert list(digests.values()) == [digest for each in expected for digest in each]
    assert keyed.keys() == digests.keys()
    text = hidden["metadata"]["annotations"][labels.REVISIONS]
    assert not any(digest in text for digest in digests.values())
    assert Revisions.model_validate_json(text).latest.apps == looks_like_one


def test_a_revision_is_read_back_whole_and_only_as_itself():
    spec = service()["spec"]
    secret = recipes.build("revision", recipes.BuildInputs(service(), {"name": "slot", "number": 3}, Policy(), {}))
    assert stored_revisions.spec_in(secret, 3, "RayService/ray") == spec
    damaged = edited(secret, {"data": dict.fromkeys(secret["data"], base64.b64encode(b"not gzip").decode())})
    for wrong in ((secret, 4, "RayService/ray"), (secret, 3, "another"), (damaged, 3, "RayService/ray"), (None, 3, "")):
        assert stored_revisions.spec_in(*wrong) is None
    now = service(EDITED | NEW_IMAGE | {f"{CONFIG}/suspend": True, "spec/excludeHeadPodFromServeSvc": True})["spec"]
    kept = {"excludeHeadPodFromServeSvc": True, "rayClusterConfig": spec["rayClusterConfig"] | {"suspend": True}}
    assert stored_revisions.restored(now, spec) == spec | kept
