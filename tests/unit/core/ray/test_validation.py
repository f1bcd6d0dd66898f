import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.ray import resources
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.ray.validation import validate
from tests.support.building import (
    ANNOTATIONS,
    GROUP,
    HEAD,
    HEAD_RAY,
    WORKER_RAY,
    build_all,
    featureful_cluster,
    plain_cluster,
    plain_service,
)

AUTOSCALING = {"spec/enableInTreeAutoscaling": True, "spec/autoscalerOptions/version": "v2"}
REDIS = {"spec/gcsFaultToleranceOptions/redisAddress": "redis:6379"}
IN_GROUP = "spec.workerGroupSpecs[0]"
FIRST_VARIABLE = "spec.headGroupSpec.template.spec.containers[0].env[0]"


def found(obj):
    return [(problem.level, problem.field) for problem in validate(obj)]


def head_env(name, value="hunter2"):
    return {f"{HEAD_RAY}/env": [{"name": name, "value": value}]}


def test_good_manifests_have_no_problems():
    nulls = {"spec/suspend": None, f"{GROUP}/rayStartParams": None, f"{WORKER_RAY}/env": None}
    assert found(plain_cluster(nulls)) == found(plain_service()) == found(featureful_cluster()) == []


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"metadata/name": "1ray"}, "metadata.name"),
        ({"metadata/name": "r" * 54}, "metadata.name"),
        ({f"{HEAD}/template/spec/containers": []}, "spec.headGroupSpec.template.spec.containers"),
        ({f"{GROUP}/minReplicas": 3, f"{GROUP}/maxReplicas": 2}, f"{IN_GROUP}.minReplicas"),
        ({f"{GROUP}/replicas": "hunter2"}, f"{IN_GROUP}.replicas"),
        ({f"{GROUP}/numOfHosts": 0}, f"{IN_GROUP}.numOfHosts"),
        ({f"{GROUP}/groupName": "headgroup"}, f"{IN_GROUP}.groupName"),
        ({f"{GROUP}/groupName": "a_b"}, f"{IN_GROUP}.groupName"),
        ({f"{GROUP}/rayStartParams/num-cpus": 1}, f"{IN_GROUP}.rayStartParams[num-cpus]"),
        ({f"{GROUP}/rayStartParams/memory": "1", f"{GROUP}/resources/a": "1"}, f"{IN_GROUP}.rayStartParams[memory]"),
        ({f"{GROUP}/labels/a": "b c"}, f"{IN_GROUP}.labels[a]"),
        ({f"{GROUP}/idleTimeoutSeconds": 5}, f"{IN_GROUP}.idleTimeoutSeconds"),
        (AUTOSCALING | {f"{GROUP}/priority": 1, "spec/rayVersion": "2.55.0"}, f"{IN_GROUP}.priority"),
        (AUTOSCALING | {f"{GROUP}/suspend": True}, f"{IN_GROUP}.suspend"),
        (AUTOSCALING | {f"{GROUP}/template/spec/restartPolicy": "Always"}, f"{IN_GROUP}.template.spec.restartPolicy"),
        (AUTOSCALING | head_env("RAY_enable_autoscaler_v2", "1"), FIRST_VARIABLE),
        (head_env("RAY_REDIS_ADDRESS"), FIRST_VARIABLE),
        (REDIS | head_env("REDIS_PASSWORD"), FIRST_VARIABLE),
        (REDIS | {(ANNOTATIONS, "ray.io/ft-enabled"): "true"}, "metadata.annotations[ray.io/ft-enabled]"),
        ({"spec/authOptions/mode": "token", "spec/rayVersion": "2.9.3"}, "spec.authOptions.mode"),
        *(
            ({(ANNOTATIONS, f"rayledger.io/{key}"): value}, f"metadata.annotations[rayledger.io/{key}]")
            for key, value in (
                ("paused", "yes"),
                ("disruption-budget", "101%"),
                ("rolling-update", "0"),
                ("upgrade-deadline", "1 fortnight"),
            )
        ),
    ],
)
def test_an_invalid_field_is_named_and_its_value_is_not(changes, field):
    assert found(plain_cluster(changes)) == [("invalid", field)]
    assert "hunter2" not in str(validate(plain_cluster(changes)))


def test_group_names_are_unique():
    cluster = plain_cluster()
    cluster["spec"]["workerGroupSpecs"] *= 2
    assert found(cluster) == [("invalid", "spec.workerGroupSpecs[1].groupName")]


def test_a_misspelt_field_gets_a_suggestion():
    (problem,) = validate(plain_cluster({f"{GROUP}/maxReplica": 3}))
    assert (problem.level, problem.field) == ("warning", f"{IN_GROUP}.maxReplica")
    assert problem.message.endswith("did you mean maxReplicas?")


def test_a_service_is_refused_what_its_cluster_would_be():
    service = plain_service({"spec/upgradeStrategy/type": "Recreate"})
    assert found(service) == [("invalid", "spec.rayClusterConfig.upgradeStrategy.type")]


def test_a_service_is_warned_that_its_clusters_would_share_redis_state():
    service = plain_service(REDIS | {"spec/gcsFaultToleranceOptions/externalStorageNamespace": "fixed"})
    assert found(service) == [("warning", "spec.rayClusterConfig.gcsFaultToleranceOptions.externalStorageNamespace")]


def test_a_masked_value_is_not_held_against_a_manifest():
    masked = head_env("RAY_enable_autoscaler_v2", "masked:0123456789ab")
    assert found(plain_cluster(masked | {"spec/enableInTreeAutoscaling": True, f"{GROUP}/idleTimeoutSeconds": 5})) == []


WORDS = st.sampled_from(["", "name", "spec", "metadata", "kind", "true", "v2", "token", "1", "1Gi", "masked:0a"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def featureful_service():
    cluster = featureful_cluster()
    serve = {"metadata": {"name": "mine"}, "spec": {"type": "NodePort", "ports": [{"name": "serve", "port": 80}]}}
    return cluster | {"kind": "RayService", "spec": {"rayClusterConfig": cluster["spec"], "serveService": serve}}


def survives(obj):
    before = json.dumps(obj)
    fingerprints(obj)
    if not any(problem.blocks for problem in validate(obj)):
        build_all(obj)
        resources.desired_resources(RayManifest(obj).cluster_spec)
    assert json.dumps(obj) == before


@QUICK
@given(JSON)
def test_any_json_gets_an_answer(value):
    survives(value)
    survives({"kind": "RayCluster", "metadata": value, "spec": value})


@QUICK
@given(st.sampled_from([featureful_cluster, featureful_service]), st.data())
def test_a_damaged_manifest_is_refused_or_builds(make, data):
    obj = make()
    for _ in range(data.draw(st.integers(1, 2))):
        candidates = list(places(obj))
        parent, key = candidates[data.draw(st.integers(0, len(candidates) - 1))]
        parent[key] = data.draw(JSON)
    survives(obj)


@pytest.mark.parametrize("junk", [None, "", "masked:0a", 0, True, [], {}, [None], [{}]], ids=repr)
def test_junk_in_any_one_place_is_refused_or_builds(junk):
    obj = featureful_service()
    for parent, key in list(places(obj)):
        original, parent[key] = parent[key], junk
        survives(obj)
        parent[key] = original


def test_nesting_too_deep_to_walk_is_refused():
    deep = {}
    for _ in range(5000):
        deep = {"a": deep}
    cluster = plain_cluster({f"{HEAD}/template/spec/affinity": deep})
    assert found(cluster) == [("invalid", "spec")]
    assert fingerprints(cluster) == {}
