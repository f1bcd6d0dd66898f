"""Keys and fixed values of labels, annotations and finalizers. Those under `ray.io/` are KubeRay's contract."""

# Labels
CLUSTER = "ray.io/cluster"
NODE_TYPE = "ray.io/node-type"
GROUP = "ray.io/group"
IS_RAY_NODE = "ray.io/is-ray-node"
IDENTIFIER = "ray.io/identifier"
SERVE = "ray.io/serve"
REPLICA_INDEX = "ray.io/worker-group-replica-index"
REPLICA_NAME = "ray.io/worker-group-replica-name"
HOST_INDEX = "ray.io/replica-host-index"
HEADLESS_SERVICE = "ray.io/headless-worker-svc"
ORIGIN_NAME = "ray.io/originated-from-cr-name"
ORIGIN_KIND = "ray.io/originated-from-crd"
GANG_SCHEDULING = "ray.io/gang-scheduling-enabled"
SUBMISSION_MODE = "ray.io/job-submission-mode"
COMPONENT = "app.kubernetes.io/component"
APP_NAME = "app.kubernetes.io/name"
CREATED_BY = "app.kubernetes.io/created-by"
WORKLOAD_LABELS = (NODE_TYPE, ORIGIN_KIND, "job-name")
"""Every Ray pod and every submitter has one of these, whatever other labels its template asks for."""

# Label values
HEAD = "head"
WORKER = "worker"
REDIS_CLEANUP = "redis-cleanup"
HEAD_GROUP = "headgroup"
APP = {APP_NAME: "kuberay", CREATED_BY: "kuberay-operator"}
"""Existing Services, dashboards and KubeRay itself select on these values, so they stay KubeRay's."""

# KubeRay's annotations
OVERWRITE_COMMAND = "ray.io/overwrite-container-cmd"
ENABLE_SERVE_SERVICE = "ray.io/enable-serve-service"
FT_ENABLED = "ray.io/ft-enabled"
STORAGE_NAMESPACE = "ray.io/external-storage-namespace"
FT_DELETION_TIMEOUT = "ray.io/gcs-ft-deletion-timeout"
DISABLE_HEAD_RESTART = "ray.io/disable-provisioned-head-restart"
INITIALIZING_TIMEOUT = "ray.io/initializing-timeout"
RECREATE_HASH = "ray.io/upgrade-strategy-recreate-hash"
SPEC_HASH = "ray.io/hash-without-replicas-and-workers-to-delete"
NUM_WORKER_GROUPS = "ray.io/num-worker-groups"
KUBERAY_VERSION = "ray.io/kuberay-version"
INGRESS_CLASS = "kubernetes.io/ingress.class"

OUR_VERSION = "rayledger"
"""KubeRay restamps what another version made, where it would otherwise replace it. That makes handing back safe."""

KUBERAY_MANAGER = "kuberay-operator"
"""KubeRay's field manager, which the API server takes from its user agent."""

# Our annotations
PREFIX = "rayledger.io/"
TEMPLATE = "rayledger.io/template"
BUILT_FROM = "rayledger.io/built-from"
PROMOTED_AT = "rayledger.io/promoted-at"
RETIRE_AT = "rayledger.io/retire-at"
SERVE_RECORD = "rayledger.io/serve"
UNCONFIRMED = "rayledger.io/unconfirmed-spec"
HAD_HEAD = "rayledger.io/had-head"
PAUSED = "rayledger.io/paused"
DISRUPTION_BUDGET = "rayledger.io/disruption-budget"
ROLLING_UPDATE = "rayledger.io/rolling-update"
UPGRADE_DEADLINE = "rayledger.io/upgrade-deadline"
PASSED_TO_CLUSTERS = (DISRUPTION_BUDGET, ROLLING_UPDATE)
"""Our annotations that a RayService or a RayJob copies to its RayCluster. It keeps the others to itself."""

# Finalizers
REDIS_CLEANUP_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer"
SERVICE_FINALIZER = "ray.io/rayservice-finalizer"
JOB_FINALIZER = "ray.io/rayjob-finalizer"
