"""The batch schedulers: the labels by which a manifest asks for one, and the size of a cluster's gang."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.kinds import PLUGINS_POD_GROUP, RAY_KINDS, VOLCANO_POD_GROUP
from rayledger_core.ray.model import ClusterSpec, RayManifest
from rayledger_core.ray.resources import total_requests
from rayledger_core.ray.validation.problems import Problems, invalid, unsupported
from rayledger_proto.base import Json

SCHEDULER_NAME = "ray.io/scheduler-name"
PRIORITY_CLASS = "ray.io/priority-class-name"
TOPOLOGY_MODE = "volcano.sh/network-topology-mode"
TOPOLOGY_TIER = "volcano.sh/network-topology-highest-tier-allowed"
GROUP_NAME = "scheduling.k8s.io/group-name"
TASK_SPEC = "volcano.sh/task-spec"
APP_ID = "yunikorn.apache.org/app-id"
POD_APP_ID = "applicationId"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
TASK_GROUP_NAME = "yunikorn.apache.org/task-group-name"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
SUBMITTER_GROUP = "submittergroup"
NATIVE = "kubernetes-was"


@dataclass(frozen=True)
class Scheduler:
    name: str
    """As `--batch-scheduler` takes it."""
    title: str
    scheduler_name: str
    """As in a pod's spec."""
    label_prefix: str
    queue_label: str = ""
    pod_queue_label: str = ""
    always_gang: bool = False
    pod_group_kind: str = ""
    """Set if the operator makes the PodGroup."""


VOLCANO = Scheduler(
    "volcano",
    "Volcano",
    "volcano",
    "volcano.sh/",
    queue_label="volcano.sh/queue-name",
    pod_queue_label="volcano.sh/queue-name",
    always_gang=True,
    pod_group_kind=VOLCANO_POD_GROUP,
)
YUNIKORN = Scheduler(
    "yunikorn",
    "YuniKorn",
    "yunikorn",
    "yunikorn.apache.org/",
    queue_label="yunikorn.apache.org/queue",
    pod_queue_label="queue",
)
KAI = Scheduler(
    "kai-scheduler",
    "KAI",
    "kai-scheduler",
    "kai.scheduler/",
    queue_label="kai.scheduler/queue",
    pod_queue_label="kai.scheduler/queue",
    always_gang=True,
)
PLUGINS = Scheduler(
    "scheduler-plugins",
    "scheduler-plugins",
    "scheduler-plugins-scheduler",
    "scheduling.x-k8s.io/",
    pod_group_kind=PLUGINS_POD_GROUP,
)
SCHEDULERS = {each.name: each for each in (VOLCANO, YUNIKORN, KAI, PLUGINS)}
BY_SCHEDULER_NAME = {each.scheduler_name: each for each in SCHEDULERS.values()}


def asks_for_gang(obj: Json) -> bool:
    value = nested.strings(obj, "metadata", "labels").get(labels.GANG_SCHEDULING)
    return value is not None and value.lower() != "false"


def scheduler_labels(obj: Json) -> dict[str, Scheduler | None]:
    """The object's labels that need a batch scheduler, each with the one that it needs. None stands for any."""
    found: dict[str, Scheduler | None] = {labels.GANG_SCHEDULING: None} if asks_for_gang(obj) else {}
    for key, value in sorted(nested.strings(obj, "metadata", "labels").items()):
        if key == PRIORITY_CLASS:
            found[key] = None
        elif key == SCHEDULER_NAME and value in SCHEDULERS:
            found[key] = SCHEDULERS[value]
        else:
            found.update((key, each) for each in SCHEDULERS.values() if key.startswith(each.label_prefix))
    return found


def pod_group_name(scheduler: Scheduler, obj: Json) -> str:
    """Of a RayCluster or a RayJob. Under Volcano, a job's clusters all share the job's."""
    if scheduler is not VOLCANO:
        return names.of(obj)
    of_job = obj.get("kind") != "RayJob" and RayManifest(obj).creator_kind == "RayJob"
    return f"ray-{(of_job and nested.string(obj, 'metadata', 'labels', labels.ORIGIN_NAME)) or names.of(obj)}-pg"


class Members(NamedTuple):
    """The pods that one group has in a gang."""

    group: str
    size: int
    pod_spec: Json


def gang_of(spec: ClusterSpec) -> list[Members]:
    """The pods that must start together. What the autoscaler adds is scheduled pod by pod."""
    gang = [Members(labels.HEAD_GROUP, 1, spec.head.pod_spec)]
    for group in spec.groups:
        replicas = min(group.min_replicas, group.wanted_replicas) if spec.autoscaling else group.wanted_replicas
        if (size := replicas * group.hosts) > 0:
            gang.append(Members(group.name, size, group.pod_spec))
    return gang


def requests_of(gang: list[Members]) -> dict[str, str]:
    return total_requests((each.pod_spec, each.size) for each in gang)


def refusals(manifest: RayManifest, scheduler: str) -> Problems:
    """What that scheduler could never start. The manifest is otherwise valid."""
    job, own = manifest.job_spec, nested.strings(manifest.body, "metadata", "labels")
    path = ".".join(RAY_KINDS[manifest.kind].job_spec_path)
    if job.selected_cluster:
        asks = asks_for_gang(manifest.body) or (scheduler == VOLCANO.name and VOLCANO.queue_label in own)
        if asks and scheduler in SCHEDULERS:
            advice = "move the scheduler's labels to that RayCluster, or give the job a rayClusterSpec"
            yield invalid(
                f"{path}.clusterSelector", f"names a cluster whose pods are not the job's to schedule; {advice}"
            )
    elif scheduler == KAI.name and job and job.mode == "K8sJobMode":
        why = "which cannot add a submitter to a gang that runs; use HTTPMode or SidecarMode"
        yield invalid(f"{path}.submissionMode", f"cannot be K8sJobMode, the default, under KAI, {why}")
    elif scheduler == VOLCANO.name:
        yield from topology_problems(own)
    elif scheduler == NATIVE and asks_for_gang(manifest.body) and not manifest.cluster_spec.autoscaling:
        feature = "Kubernetes' own gang scheduling (scheduling.k8s.io/v1alpha2, from Kubernetes 1.36)"
        yield unsupported(f"metadata.labels[{labels.GANG_SCHEDULING}]", feature)


def topology_problems(own: dict[str, str]) -> Problems:
    if own.get(TOPOLOGY_MODE, "hard") not in ("hard", "soft"):
        yield invalid(f"metadata.labels[{TOPOLOGY_MODE}]", "must be hard or soft")
    if TOPOLOGY_MODE in own and not re.fullmatch("[0-9]{1,9}", own.get(TOPOLOGY_TIER, "1")):
        yield invalid(f"metadata.labels[{TOPOLOGY_TIER}]", "must be a whole number")
