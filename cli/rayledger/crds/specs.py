"""The schemas of the specs. Pod and Service templates are left open, which keeps the CRDs small."""

from rayledger.crds.openapi import BOOLEAN, INT32, STRING, STRING_MAP, immutable, list_of, one_of, record

_MANAGED_BY = immutable(one_of("ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue"))
_ZERO = INT32 | {"default": 0}

_HEAD = record(
    required=["template"],
    template=record(),
    rayStartParams=STRING_MAP,
    resources=STRING_MAP,
    labels=STRING_MAP,
    serviceType=STRING,
    headService=record(),
    enableIngress=BOOLEAN,
    ingressOptions=record(),
)
# Ray's autoscaler indexes the counts in the stored object, so the API server has to fill them in.
_WORKERS = record(
    required=["groupName", "template"],
    groupName=STRING,
    template=record(),
    rayStartParams=STRING_MAP,
    resources=STRING_MAP,
    labels=STRING_MAP,
    replicas=_ZERO,
    minReplicas=_ZERO,
    maxReplicas=INT32 | {"default": 2**31 - 1},
    numOfHosts=INT32 | {"default": 1},
    priority=_ZERO,
    idleTimeoutSeconds=INT32,
    suspend=BOOLEAN,
    scaleStrategy=record(workersToDelete=list_of(STRING)),
)

CLUSTER = record(
    required=["headGroupSpec"],
    rayVersion=STRING,
    headGroupSpec=_HEAD,
    workerGroupSpecs=list_of(_WORKERS),
    headServiceAnnotations=STRING_MAP,
    enableInTreeAutoscaling=BOOLEAN,
    autoscalerOptions=record(
        version=one_of("v1", "v2"),
        upscalingMode=one_of("Default", "Aggressive", "Conservative"),
        idleTimeoutSeconds=INT32,
    ),
    gcsFaultToleranceOptions=record(backend=immutable(one_of("redis", "rocksdb")), redisAddress=STRING),
    authOptions=record(mode=one_of("token", "disabled"), secretName=STRING, enableK8sTokenAuth=BOOLEAN),
    upgradeStrategy=record(type=one_of("Recreate", "None")),
    suspend=BOOLEAN,
    managedBy=_MANAGED_BY,
)

SERVICE = record(
    required=["rayClusterConfig"],
    rayClusterConfig=CLUSTER,
    serveConfigV2=STRING,
    serveService=record(),
    excludeHeadPodFromServeSvc=BOOLEAN,
    upgradeStrategy=record(type=STRING),
    rayClusterDeletionDelaySeconds=INT32 | {"minimum": 0},
    suspend=BOOLEAN,
    managedBy=_MANAGED_BY,
)

JOB = record(
    entrypoint=STRING,
    runtimeEnvYAML=STRING,
    jobId=STRING,
    submissionMode=STRING | {"default": "K8sJobMode"},
    rayClusterSpec=CLUSTER,
    clusterSelector=STRING_MAP,
    submitterPodTemplate=record(),
    backoffLimit=_ZERO,
    activeDeadlineSeconds=INT32,
    preRunningDeadlineSeconds=INT32 | {"minimum": 1},
    shutdownAfterJobFinishes=BOOLEAN,
    ttlSecondsAfterFinished=_ZERO,
    deletionStrategy=record(deletionRules=list_of(record(condition=record(ttlSeconds=_ZERO | {"minimum": 0})))),
    suspend=BOOLEAN,
    managedBy=_MANAGED_BY,
)
