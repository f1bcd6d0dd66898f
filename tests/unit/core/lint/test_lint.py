import copy
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.lint import CODES, check
from tests.support.programs import CHECKOUT

HEAD = "spec.rayClusterConfig.headGroupSpec"
WORKERS = "spec.rayClusterConfig.workerGroupSpecs.0"
RAY = "template.spec.containers.0"
ACTIVE = "status.activeServiceStatus"


def group():
    container = {"name": "ray", "image": "rayproject/ray:2.52.0", "resources": {"limits": {"cpu": 2, "memory": "4Gi"}}}
    return {"template": {"spec": {"containers": [container]}}}


def config(top=None, **deployment):
    app = {"name": "chat", "import_path": "chat:app", "deployments": [{"name": "D", **deployment}]}
    return yaml.safe_dump({"applications": [app], **(top or {})})


def make(kind, edits):
    cluster = {"headGroupSpec": group(), "workerGroupSpecs": [{"groupName": "a", "replicas": 1, **group()}]}
    spec = {
        "RayCluster": cluster,
        "RayService": {"serveConfigV2": config(), "rayClusterConfig": cluster},
        "RayJob": {"entrypoint": "python a.py", "rayClusterSpec": cluster},
        "RayCronJob": {
            "schedule": "@daily",
            "jobTemplate": {"entrypoint": "python a.py", "rayClusterSpec": cluster, "shutdownAfterJobFinishes": True},
        },
    }.get(kind, {})
    obj = {"apiVersion": "ray.io/v1" if spec else "v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    for path, value in edits.items():
        *parents, last = path.split(".")
        holder = obj
        for step in parents:
            holder = holder[int(step)] if step.isdigit() else holder.setdefault(step, {})
        holder[last] = copy.deepcopy(value)
    return obj


def serving(**deployment):
    return {"spec.serveConfigV2": config(**deployment)}


def ports(**numbers):
    return {f"{HEAD}.{RAY}.ports": [{"name": name, "containerPort": number} for name, number in numbers.items()]}


def rules(*conditions):
    return {"spec.deletionStrategy.deletionRules": [{"policy": "DeleteSelf", "condition": c} for c in conditions]}


def condition(kind, reason):
    return [{"type": kind, "status": "False", "reason": reason}]


GPU = serving(ray_actor_options={"num_gpus": 1})
NEW_RAY = {f"{each}.{RAY}.image": "rayproject/ray:2.61.0-py312" for each in (HEAD, WORKERS)}
REDIS = {"spec.rayClusterConfig.gcsFaultToleranceOptions": {"redisAddress": "r", "externalStorageNamespace": "a"}}
SCALING = {"spec.enableInTreeAutoscaling": True, "spec.autoscalerOptions.version": "v2"}
BUNDLES = {"placement_group_bundles": [{"CPU": 2}, {"CPU": 1}]}
RAY_POD = {"metadata.labels": {"ray.io/cluster": "a"}}
OLD_CRD = [{"storage": True, "schema": {"openAPIV3Schema": {"properties": {"status": {"properties": {"state": {}}}}}}}]
SUBMITTER, MESH = ({"name": name, "image": "a"} for name in ("submitter", "mesh"))
EXPORTER = MESH | {"restartPolicy": "Always", "ports": [{"containerPort": 52365}]}

FAULTY = [
    ("invalid-spec", "RayService", {f"{WORKERS}.replicas": "two"}),
    ("invalid-spec", "RayService", {"kind": "Rayservice"}),
    ("invalid-spec", "RayCluster", {"apiVersion": None}),
    ("invalid-spec", "RayJob", {"spec.rayClusterSpec": None}),
    ("invalid-spec", "RayJob", {"spec.runtimeEnvYAML": "pip: ["}),
    ("invalid-spec", "RayJob", {"spec.runtimeEnvYAML": "env_vars: {A: 1}"}),
    ("invalid-spec", "RayCronJob", {"spec.schedule": "@reboot"}),
    ("clusters-pile-up", "RayCronJob", {"spec.jobTemplate.shutdownAfterJobFinishes": False}),
    ("invalid-spec", "RayCronJob", {"spec.jobTemplate.rayClusterSpec.headGroupSpec": {}}),
    ("invalid-serve-config", "RayService", {"spec.serveConfigV2": "applications: [{}]"}),
    ("invalid-serve-config", "RayService", {"spec.serveConfigV2": "applications: [{import_path: a, route_prefix: a}]"}),
    ("spec-warning", "RayCluster", {"spec.rayVerison": "2.52.0"}),
    ("old-api-version", "RayCluster", {"apiVersion": "ray.io/v1alpha1"}),
    ("replica-fits-no-pod", "RayService", GPU),
    ("replica-fits-no-pod", "RayService", serving(ray_actor_options={"num_cpus": 3})),
    ("replica-fits-no-pod", "RayService", serving(ray_actor_options={"resources": {"special": 1}})),
    ("replica-fits-no-pod", "RayService", serving(**BUNDLES, placement_group_strategy="STRICT_PACK")),
    ("replica-fits-no-pod", "RayJob", {"spec.entrypointNumGpus": 1}),
    ("replicas-exceed-cluster", "RayService", serving(num_replicas=5, ray_actor_options={"num_cpus": 1})),
    ("memory-too-small", "RayService", {f"{WORKERS}.{RAY}.resources.limits.memory": "512m"}),
    ("head-memory-low", "RayService", {f"{HEAD}.{RAY}.resources.limits.memory": "2G"}),
    ("object-store-too-large", "RayService", {f"{HEAD}.rayStartParams.object-store-memory": "5000000000"}),
    ("auth-mode-missing", "RayCluster", {"spec.authOptions": {}}),
    ("auth-token-missing", "RayService", NEW_RAY),
    ("storage-namespace-pinned", "RayService", REDIS),
    ("replicas-pinned", "RayCluster", SCALING),
    ("replicas-out-of-range", "RayService", {f"{WORKERS}.minReplicas": 2}),
    ("ray-versions-differ", "RayService", {f"{WORKERS}.{RAY}.image": "rayproject/ray-ml:2.9.3-gpu"}),
    (
        "ray-versions-differ",
        "RayService",
        {f"{HEAD}.{RAY}.image": "rayproject/ray:2.52.0-py39", f"{WORKERS}.{RAY}.image": "rayproject/ray:2.52.0-py311"},
    ),
    ("ray-version-misstated", "RayCluster", {"spec.rayVersion": "2.55.0"}),
    ("head-port-dropped", "RayService", ports(serve=8000)),
    ("head-port-dropped", "RayService", ports(dashboard=8265)),
    ("head-port-dropped", "RayService", ports(serve=8000, dashboard=8265) | {f"{HEAD}.serviceType": "NodePort"}),
    ("port-mismatch", "RayService", {f"{HEAD}.rayStartParams.dashboard-port": "9000"}),
    ("port-mismatch", "RayService", ports(serve=9000, dashboard=8265)),
    ("port-taken", "RayService", {f"{HEAD}.template.spec.initContainers": [EXPORTER]}),
    ("retry-strategy-pruned", "RayJob", {"spec.retryRayClusterStrategy": "ReuseRayCluster", "spec.backoffLimit": 1}),
    ("submitter-sidecar", "RayJob", {"spec.submitterPodTemplate": {"spec": {"containers": [SUBMITTER, MESH]}}}),
    ("port-mismatch", "RayService", serving(top={"http_options": {"port": 9000}})),
    ("listens-on-loopback", "RayService", serving(top={"http_options": {"host": "127.0.0.1"}})),
    ("cluster-dns-off", "RayService", {f"{WORKERS}.template.spec.hostNetwork": True}),
    *(
        ("entrypoint-split", "RayJob", {"spec.entrypoint": command})
        for command in ("hostname; hostname", "cd a && python b.py", "a\nb", 'echo "$HOME"', "echo it's")
    ),
    ("deletion-rule-gap", "RayJob", rules({"jobStatus": "SUCCEEDED"}, {"jobStatus": "FAILED"})),
    ("crd-outdated", "RayCluster", {"status.state": "ready"}),
    ("crd-outdated", "CustomResourceDefinition", {"metadata.name": "rayclusters.ray.io", "spec.versions": OLD_CRD}),
    ("app-failed", "RayService", {f"{ACTIVE}.applicationStatuses.chat.status": "DEPLOY_FAILED"}),
    ("app-missing", "RayService", {f"{ACTIVE}.applicationStatuses.chat.status": "NOT_STARTED"}),
    ("app-missing", "RayService", {f"{ACTIVE}.rayClusterName": "a-1"}),
    ("not-healthy", "RayCluster", {"status.conditions": condition("HeadPodReady", "CrashLoopBackOff")}),
    ("not-healthy", "RayJob", {"status.jobDeploymentStatus": "Failed"}),
    ("pod-failing", "Pod", RAY_POD | {"status.conditions": condition("PodScheduled", "Unschedulable")}),
    (
        "out-of-memory",
        "Pod",
        RAY_POD | {"status.containerStatuses": [{"lastState": {"terminated": {"reason": "OOMKilled"}}}]},
    ),
]
SOUND = [
    *((kind, {}) for kind in ("RayCluster", "RayService", "RayJob", "RayCronJob", "ConfigMap")),
    ("RayService", GPU | {f"{WORKERS}.rayStartParams.num-gpus": "1"}),
    ("RayService", GPU | {f"{WORKERS}.rayStartParams.num-gpus": "$GPUS"}),
    ("RayService", GPU | {f"{WORKERS}.{RAY}.args": ["ray start --num-gpus=1"]}),
    ("RayService", serving(ray_actor_options={"num_cpus": 64}) | {f"{WORKERS}.{RAY}.resources": {}}),
    ("RayService", serving(**BUNDLES)),
    ("RayService", NEW_RAY | {f"{HEAD}.{RAY}.env": [{"name": "RAY_AUTH_MODE", "value": "disabled"}]}),
    ("RayService", REDIS | {"spec.upgradeStrategy.type": "None"}),
    ("RayService", ports(serve=8000, dashboard=8265)),
    ("RayService", ports(serve=9000, dashboard=8265) | serving(top={"http_options": {"port": 9000}})),
    ("RayService", {f"{ACTIVE}.rayClusterName": "a-1", "status.pendingServiceStatus.rayClusterName": "a-2"}),
    ("RayService", {"status.conditions": condition("Ready", "Initializing")}),
    ("RayCluster", SCALING | {"metadata.uid": "1"}),
    ("RayCluster", {"apiVersion": "example.com/v1", "spec": {}}),
    ("RayJob", {"spec.entrypoint": "bash -c 'cd a && echo $HOME' \\\n  \"b; c\"\n"}),
    ("RayJob", {"spec.entrypoint": "a; b", "spec.submissionMode": "HTTPMode"}),
    ("RayJob", rules({"jobStatus": "SUCCEEDED"}, {"jobDeploymentStatus": "Failed"})),
]


@pytest.mark.parametrize(("code", "kind", "edits"), FAULTY, ids=lambda value: str(value)[-30:])
def test_a_fault_is_reported_once_under_its_code(code, kind, edits):
    assert [finding.code for finding in check(make(kind, edits))] == [code]


@pytest.mark.parametrize(("kind", "edits"), SOUND, ids=lambda value: str(value)[-30:])
def test_what_works_or_cannot_be_told_is_not_reported(kind, edits):
    assert check(make(kind, edits)) == []


def test_a_failed_app_is_shown_by_its_last_line_and_without_secrets():
    app = {"status": "DEPLOY_FAILED", "message": "Traceback:\n  ...\nValueError: c4nary-Value was refused"}
    secret = {f"{HEAD}.{RAY}.env": [{"name": "HF_TOKEN", "value": "c4nary-Value"}]}
    [finding] = check(make("RayService", secret | {f"{ACTIVE}.applicationStatuses.chat": app}))
    assert finding.message == "is DEPLOY_FAILED: ValueError: [masked] was refused"


def test_the_docs_list_every_code_with_its_level():
    listed = re.findall(r"(?m)^\| `([a-z-]+)` \| (\w+) \|", (CHECKOUT / "docs/check.md").read_text())
    assert dict(listed) == {name: code.level for name, code in CODES.items()}


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FAULTY), st.sampled_from([None, True, -1, 1e300, 10**400, "", "a", [], [[]], {}]), st.data())
def test_junk_in_any_field_raises_nothing(case, junk, data):
    obj = make(*case[1:])
    places = list(slots(obj))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = junk
    check(obj)
