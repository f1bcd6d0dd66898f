"""Manifests that use the add-ons, idle termination and retries: with junk in them, and with secrets."""

import copy
import json

import pytest
from hypothesis import strategies as st

from rayledger_core.masking import mask
from rayledger_core.ray.validation import validate
from tests.simulation.manifests import cluster_spec, group
from tests.support.fuzzing import json_values, within
from tests.support.planning import Row, built, manifest, plan_row

CANARY = "c4f1e9b07a2d6538"
PEER = {"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]}}
PORTS = [{"protocol": "TCP", "port": 8000, "endPort": 8100}]
COLLECTOR_ENV = {"STORAGE_BACKEND": "azureblob", "AZURE_STORAGE_CONNECTION_STRING": f"AccountKey={CANARY}"}
ADD_ONS = {
    "tlsOptions": {"enabled": True},
    "networkPolicy": {
        "mode": "DenyAll",
        "head": {"ingressRules": [{"from": [PEER], "ports": PORTS}]},
        "workerGroups": [
            {
                "groupName": "small",
                "egressRules": [{"to": [{"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.0/28"]}}]}],
            }
        ],
    },
    "gcsFaultToleranceOptions": {
        "backend": "rocksdb",
        "storage": {
            "size": "1Gi",
            "storageClassName": "fast",
            "accessModes": ["ReadWriteOnce"],
            "subPath": "gcs",
            "deletionPolicy": "Retain",
        },
    },
    "historyServerOptions": {
        "collectorOptions": {
            "image": "collector",
            "resources": {"limits": {"cpu": "1"}},
            "env": [{"name": name, "value": value} for name, value in COLLECTOR_ENV.items()],
        }
    },
}
LABELS = {
    "ray.io/gang-scheduling-enabled": "true",
    "volcano.sh/queue-name": "research",
    "volcano.sh/network-topology-mode": "hard",
    "volcano.sh/network-topology-highest-tier-allowed": "1",
}
SECRET = {"example.com/token": CANARY}
RETRIES = {
    "rayledger.io/backoff-limits": "platform=5, user=0",
    "rayledger.io/retry-cluster-strategy": "ReuseRayCluster",
    "rayledger.io/submitter-restarts": "2",
}
RUNS = {"rayledger.io/catch-up": "1h", "rayledger.io/failed-jobs-history-limit": "3"}
JUNK = ["", "0", "-1", "٣", "9" * 5000, "999999999", "9999999d", "1e999", "a\nb", 2**31 - 1, 2**63, [{}], {"a": {}}]


def cluster():
    idle = {"idleTerminationOptions": {"timeoutSeconds": 600, "policy": "Delete"}, "idleSuspend": False}
    annotations = SECRET | {"rayledger.io/ingress-kind": "Route", "rayledger.io/idle-timeout": "1h"}
    spec, changes = cluster_spec(group()) | ADD_ONS | idle, {"spec/headGroupSpec/enableIngress": True}
    return manifest("RayCluster", "ray", None, changes, labels=LABELS, annotations=annotations, spec=spec)


def job():
    submitter = {"name": "submit", "image": "ray", "env": [{"name": "DSN", "value": CANARY}]}
    spec = {
        "entrypoint": f"DSN={CANARY} python a.py --password {CANARY}",
        "runtimeEnvYAML": f"env_vars: {{DSN: {CANARY}}}\nworking_dir: https://me:{CANARY}@example.com/a.zip",
        "metadata": {"token": CANARY},
        "submitterPodTemplate": {"spec": {"restartPolicy": "Never", "containers": [submitter]}},
        "retryRayClusterStrategy": "ReuseRayCluster",
        "rayClusterSpec": cluster_spec(group()) | ADD_ONS,
    }
    changes = {"metadata/finalizers": ["ray.io/rayjob-finalizer"]}
    return manifest("RayJob", "train", None, changes, labels=LABELS, annotations=SECRET | RETRIES, spec=spec)


def cron_job():
    spec = {"schedule": "*/5 * * * *", "timeZone": "Europe/Paris", "suspend": False, "jobTemplate": job()["spec"]}
    return manifest("RayCronJob", "cron", labels=LABELS, annotations=SECRET | RETRIES | RUNS, spec=spec)


def places(value):
    """Apart from the groups of pods, which the tests of validation damage."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("headGroupSpec", "workerGroupSpecs"):
            yield value, key
            yield from places(item) if isinstance(item, dict | list) else ()


def settings_of(obj):
    """The API server has checked the rest of the metadata, and that these are strings."""
    return [*places(obj["spec"]), *places(obj["metadata"]["labels"]), *places(obj["metadata"]["annotations"])]


def recorded(obj):
    return mask(obj, b"key", everything=True)


def planned(obj, scheduler="volcano"):
    plan, _ = plan_row(Row("", [recorded(obj)], [], policy={"batch_scheduler": scheduler}, refusals={}))
    return plan


@pytest.mark.parametrize("make", [cluster, job, cron_job])
def test_a_secret_in_it_is_not_recorded_and_the_rest_can_still_be_planned(make):
    assert CANARY not in json.dumps(recorded(make()))
    assert not any(problem.blocks for problem in validate(recorded(make())))
    plan = planned(make())
    assert plan.actions and not plan.error and CANARY not in str(plan)


def test_a_secret_is_masked_in_the_objects_that_it_is_copied_to():
    copies = [
        built("route", cluster()),
        built("pod-group", cluster(), scheduler="volcano"),
        built("scheduled-job", cron_job(), tick="2026-01-01T12:00:00Z"),
    ]
    for each in copies:
        assert CANARY in json.dumps(each)
        assert CANARY not in json.dumps(recorded(each))


def test_junk_in_a_setting_is_refused_or_planned(fuzz):
    def check(make, choice, junk, scheduler):
        obj = make()
        holder, key = (found := settings_of(obj))[choice % len(found)]
        is_text = any(holder is obj["metadata"][field] for field in ("labels", "annotations"))
        holder[key] = str(junk) if is_text else copy.deepcopy(junk)
        with within(5, 64):
            problems, plan = validate(obj), planned(obj, scheduler)
        assert plan.error == ""
        assert all(problem.field and len(str(problem)) < 500 for problem in problems)

    junk = st.sampled_from(JUNK) | json_values(st.just("name"), st.text(max_size=5), most=3)
    makers, schedulers = st.sampled_from([cluster, job, cron_job]), st.sampled_from(["volcano", "yunikorn"])
    fuzz(check, makers, st.integers(0, 1000), junk, schedulers, examples=60)
