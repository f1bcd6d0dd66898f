"""A stand-in for Kueue 0.19, which writes and reads what its integrations for Ray do. A test calls each step.

It follows `pkg/controller/jobs/ray*`, `pkg/controller/jobframework` and `pkg/podset`.
"""

import copy

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import format_time
from rayledger_core.ray.kinds import KUEUE_WORKLOAD

PREFIX = "kueue.x-k8s.io/"
NO_QUOTA = (
    "couldn't assign flavors to pod set small: insufficient unused quota for nvidia.com/gpu in flavor a100, "
    "8 more needed"
)
TOO_LARGE = (
    "couldn't assign flavors to pod set small: insufficient quota for nvidia.com/gpu in flavor a100, previously "
    "considered podsets requests (0) + current podset request (64) > maximum capacity (32)"
)
NO_QUEUE = "LocalQueue research doesn't exist"
PREEMPTED = "Preempted to accommodate a workload (UID: 1f, JobUID: 2e) due to prioritization in the ClusterQueue"
WORKLOAD_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "workloads.kueue.x-k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
    },
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
_CLUSTER_SPEC = {"RayCluster": (), "RayJob": ("rayClusterSpec",), "RayService": ("rayClusterConfig",)}
_RESTORED = {"metadata": ("labels", "annotations"), "spec": ("nodeSelector", "tolerations", "schedulingGates")}


def queued(manifest, *, elastic=False):
    """As Kueue's webhook leaves a new object that names a queue."""
    obj = copy.deepcopy(manifest)
    obj["metadata"]["labels"] = {f"{PREFIX}queue-name": "research"}
    _suspended_spec(obj)["suspend"] = True
    if elastic:
        obj["metadata"]["annotations"] = {f"{PREFIX}elastic-job": "true"}
        for template in _templates(obj).values():
            template["spec"]["schedulingGates"] = [{"name": f"{PREFIX}elastic-job"}]
    return obj


def _cluster_spec(obj):
    return nested.mapping(obj, "spec", *_CLUSTER_SPEC[obj["kind"]])


def _suspended_spec(obj):
    return _cluster_spec(obj) if obj["kind"] == "RayService" else obj["spec"]


def _templates(obj):
    spec = _cluster_spec(obj)
    groups = {group["groupName"]: group["template"] for group in spec.get("workerGroupSpecs", ())}
    submitter = {"submitter": template} if (template := obj["spec"].get("submitterPodTemplate")) else {}
    return {"head": spec["headGroupSpec"]["template"], **groups, **submitter}


def _merge_patch(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {key: _merge_patch(old.get(key), value) for key, value in new.items() if old.get(key) != value}
    return changed | dict.fromkeys(old.keys() - new.keys())


class StandInKueue:
    """For one object. `api` has `get`, `create` and `patch`, and `now` gives its time."""

    def __init__(self, api, kind, name, now):
        self._api, self._kind, self._name, self._now = api, kind, name, now
        self._workload, self._original = f"{kind.lower()}-{name}", {}

    @property
    def obj(self):
        return copy.deepcopy(self._api.get(self._kind, self._name))

    @property
    def is_active(self):
        """While this holds, Kueue neither makes a Workload nor frees an evicted one's quota."""
        if self._kind == "RayJob":
            return nested.string(self.obj, "status", "jobDeploymentStatus") not in ("", "Suspended")
        return self.pods_ready

    @property
    def pods_ready(self):
        status = nested.mapping(self.obj, "status")
        if self._kind == "RayService":
            return any((each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ()))
        return status.get("rayClusterStatus", status).get("state") == "ready"

    def enqueue(self, message=NO_QUOTA):
        owner = {"apiVersion": "ray.io/v1", "kind": self._kind, "name": self._name, "controller": True}
        metadata = {"name": self._workload, "ownerReferences": [owner | {"uid": self.obj["metadata"]["uid"]}]}
        workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": metadata}
        self._api.create(workload | {"spec": {"queueName": "research"}})
        self.keep_waiting(message)

    def keep_waiting(self, message=NO_QUOTA):
        self._report(QuotaReserved=("False", "Pending", message))

    def admit(self, node_selector):
        self._report(QuotaReserved=("True", "QuotaReserved", ""), Admitted=("True", "Admitted", ""))
        obj = self.obj
        if self._kind == "RayJob" and obj["spec"].get("submissionMode", "K8sJobMode") == "K8sJobMode":
            container = {
                "name": "ray-job-submitter",
                "image": _templates(obj)["head"]["spec"]["containers"][0]["image"],
            }
            obj["spec"].setdefault(
                "submitterPodTemplate", {"spec": {"containers": [container], "restartPolicy": "Never"}}
            )
        self._original = copy.deepcopy(_templates(obj))
        _suspended_spec(obj)["suspend"] = False
        for name, template in _templates(obj).items():
            metadata, spec = template.setdefault("metadata", {}), template["spec"]
            marks = {"podset": name, "local-queue-name": "research", "cluster-queue-name": "gpus"}
            metadata["labels"] = metadata.get("labels", {}) | {PREFIX + key: value for key, value in marks.items()}
            metadata["annotations"] = metadata.get("annotations", {}) | {f"{PREFIX}workload": self._workload}
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | node_selector
            spec["tolerations"] = [*spec.get("tolerations", ()), {"key": "gpu", "operator": "Exists"}]
        self._write(obj)

    def evict(self):
        reserved, admitted = ("True", "QuotaReserved", ""), ("True", "Admitted", "")
        self._report(QuotaReserved=reserved, Admitted=admitted, Evicted=("True", "Preempted", PREEMPTED))
        obj = self.obj
        _suspended_spec(obj)["suspend"] = True
        for name, template in _templates(obj).items():
            for part, fields in _RESTORED.items():
                rest = {key: value for key, value in template[part].items() if key not in fields}
                template[part] = rest | nested.only(self._original[name].get(part, {}), *fields)
        self._write(obj)

    def suspend_child(self, cluster):
        """What it does to the cluster of an object that is not admitted. It never undoes this."""
        self._api.patch("RayCluster", cluster, {"spec": {"suspend": True}})

    def ungate(self, pod):
        self._api.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})

    def _write(self, obj):
        self._api.patch(self._kind, self._name, {"spec": _merge_patch(self.obj["spec"], obj["spec"])})

    def _report(self, **conditions):
        fields, since = ("status", "reason", "message"), format_time(self._now())
        listed = [
            {"type": type, "lastTransitionTime": since, **dict(zip(fields, values, strict=True))}
            for type, values in conditions.items()
        ]
        self._api.patch(KUEUE_WORKLOAD, self._workload, {"status": {"conditions": listed}})
