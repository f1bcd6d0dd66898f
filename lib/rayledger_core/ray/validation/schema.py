"""The fields of a RayCluster, a RayService and a RayJob, and the parts of Kubernetes' types that the builders read."""

from rayledger_core.ray.validation.shapes import (
    AMOUNT,
    ANYTHING,
    BOOLEAN,
    OBJECT,
    QUANTITY,
    STRING,
    ListOf,
    MapOf,
    Record,
    Shape,
    matching,
    one_of,
    whole,
)

DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"

_COUNT = whole(0)
_INTEGER = whole(-(2**31))
_PORT = whole(1, 65535)
_PROTOCOL = one_of("TCP", "UDP", "SCTP")
_STRINGS = ListOf(STRING)
_STRING_MAP = MapOf(STRING)
_LABEL_VALUE = matching(f"a string of {_LABEL_RULE}", f"(?:{_LABEL_NAME})?")
_LABELS = MapOf(
    _LABEL_VALUE,
    key=matching(
        f"an optional DNS prefix and '/', then {_LABEL_RULE}", rf"(?:{DNS_LABEL}(?:\.{DNS_LABEL})*/)?{_LABEL_NAME}"
    ),
)
_METADATA = Record(
    {"name": STRING, "namespace": STRING, "labels": _LABELS, "annotations": _STRING_MAP, "finalizers": _STRINGS},
    open=True,
)

_ENV = ListOf(Record({"name": STRING, "value": STRING, "valueFrom": OBJECT}, required=("name",)))
_RESOURCES = Record({"limits": MapOf(QUANTITY), "requests": MapOf(QUANTITY), "claims": ListOf(OBJECT)})
_SHARED_WITH_AUTOSCALER: dict[str, Shape] = {
    "image": STRING,
    "imagePullPolicy": one_of("Always", "IfNotPresent", "Never"),
    "command": _STRINGS,
    "args": _STRINGS,
    "env": _ENV,
    "envFrom": ListOf(OBJECT),
    "resources": _RESOURCES,
    "securityContext": OBJECT,
    "volumeMounts": ListOf(Record({"name": STRING, "mountPath": STRING}, required=("name", "mountPath"), open=True)),
}
_CONTAINER_PORT = Record({"name": STRING, "containerPort": _PORT, "protocol": _PROTOCOL}, ("containerPort",), open=True)
_CONTAINER = Record(
    {
        **_SHARED_WITH_AUTOSCALER,
        "name": matching("at most 63 lower-case letters, digits or '-'", f"(?:{DNS_LABEL})?"),
        "ports": ListOf(_CONTAINER_PORT),
        **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe", "lifecycle"), OBJECT),
    },
    required=("name",),
    open=True,
)
_POD = Record(
    {
        "containers": ListOf(_CONTAINER),
        "initContainers": ListOf(_CONTAINER),
        "volumes": ListOf(Record({"name": STRING}, required=("name",), open=True)),
        "restartPolicy": one_of("Always", "OnFailure", "Never"),
        "serviceAccountName": STRING,
        "serviceAccount": STRING,
        "nodeSelector": _STRING_MAP,
        "tolerations": ListOf(OBJECT),
        "schedulingGates": ListOf(OBJECT),
    },
    required=("containers",),
    open=True,
)

_SERVICE_TYPE = one_of("ClusterIP", "NodePort", "LoadBalancer")
_SERVICE_PORT = Record({"name": STRING, "port": _PORT, "protocol": _PROTOCOL}, required=("port",), open=True)
_SERVICE_NAME = matching("at most 63 lower-case letters, digits or '-', from a letter", f"(?:(?=[a-z]){DNS_LABEL})?")
_SERVICE = Record(
    {
        "apiVersion": STRING,
        "kind": STRING,
        "metadata": Record({**_METADATA.fields, "name": _SERVICE_NAME}, open=True),
        "spec": Record({"type": _SERVICE_TYPE, "ports": ListOf(_SERVICE_PORT)}, open=True),
        "status": ANYTHING,
    }
)

_TEMPLATE = Record({"metadata": _METADATA, "spec": _POD}, required=("spec",))
_ANY_GROUP: dict[str, Shape] = {
    "template": _TEMPLATE,
    "rayStartParams": _STRING_MAP,
    "resources": _STRING_MAP,
    "labels": _LABELS,
}
_INGRESS = Record(
    {
        "host": STRING,
        "path": STRING,
        "pathType": one_of("Exact", "Prefix", "ImplementationSpecific"),
        "tls": ListOf(Record({"hosts": _STRINGS, "secretName": STRING})),
    }
)
_HEAD = Record(
    {
        **_ANY_GROUP,
        "serviceType": _SERVICE_TYPE,
        "headService": _SERVICE,
        "enableIngress": BOOLEAN,
        "ingressOptions": _INGRESS,
    },
    required=("template",),
)
_WORKERS = Record(
    {
        **_ANY_GROUP,
        "groupName": _LABEL_VALUE,
        "replicas": _INTEGER,
        "minReplicas": _COUNT,
        "maxReplicas": _COUNT,
        "numOfHosts": whole(1),
        "idleTimeoutSeconds": _COUNT,
        "priority": _INTEGER,
        "suspend": BOOLEAN,
        "scaleStrategy": Record({"workersToDelete": _STRINGS}),
    },
    required=("groupName", "template"),
)
_AUTOSCALER = Record(
    {
        **_SHARED_WITH_AUTOSCALER,
        "version": one_of("v1", "v2"),
        "idleTimeoutSeconds": _COUNT,
        "upscalingMode": one_of("Default", "Aggressive", "Conservative"),
    }
)
_CREDENTIAL = Record({"value": STRING, "valueFrom": OBJECT})
_FAULT_TOLERANCE = Record(
    {
        "backend": one_of("redis", "rocksdb"),
        "redisAddress": STRING,
        "redisUsername": _CREDENTIAL,
        "redisPassword": _CREDENTIAL,
        "externalStorageNamespace": STRING,
        "storage": OBJECT,
    }
)
_MANAGED_BY = one_of("ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue")

CLUSTER_SPEC = Record(
    {
        "rayVersion": STRING,
        "headGroupSpec": _HEAD,
        "workerGroupSpecs": ListOf(_WORKERS),
        "headServiceAnnotations": _STRING_MAP,
        "enableInTreeAutoscaling": BOOLEAN,
        "autoscalerOptions": _AUTOSCALER,
        "gcsFaultToleranceOptions": _FAULT_TOLERANCE,
        "authOptions": Record(
            {"mode": one_of("token", "disabled"), "secretName": STRING, "enableK8sTokenAuth": BOOLEAN}
        ),
        "upgradeStrategy": Record({"type": one_of("Recreate", "None")}),
        "suspend": BOOLEAN,
        "managedBy": _MANAGED_BY,
        "tlsOptions": Record({"enabled": BOOLEAN}),
        "networkPolicy": OBJECT,
        "historyServerOptions": OBJECT,
        "idleTerminationOptions": OBJECT,
        "idleSuspend": BOOLEAN,
    },
    required=("headGroupSpec",),
)
_SERVICE_SPEC = Record(
    {
        "rayClusterConfig": CLUSTER_SPEC,
        "serveConfigV2": STRING,
        "serveService": _SERVICE,
        "excludeHeadPodFromServeSvc": BOOLEAN,
        "upgradeStrategy": Record(
            {"type": one_of("NewCluster", "None", "NewClusterWithIncrementalUpgrade"), "clusterUpgradeOptions": OBJECT}
        ),
        "rayClusterDeletionDelaySeconds": _COUNT,
        "suspend": BOOLEAN,
        "managedBy": _MANAGED_BY,
        "serviceUnhealthySecondThreshold": _INTEGER,
        "deploymentUnhealthySecondThreshold": _INTEGER,
    },
    required=("rayClusterConfig",),
)
_POLICY = one_of("DeleteCluster", "DeleteWorkers", "DeleteSelf", "DeleteNone")
_WHEN = Record(
    {"jobStatus": one_of("SUCCEEDED", "FAILED"), "jobDeploymentStatus": one_of("Failed"), "ttlSeconds": _COUNT}
)
_DELETION = Record(
    {
        **dict.fromkeys(("onSuccess", "onFailure"), Record({"policy": _POLICY}, required=("policy",))),
        "deletionRules": ListOf(Record({"policy": _POLICY, "condition": _WHEN}, required=("policy", "condition"))),
    }
)
_JOB_SPEC = Record(
    {
        **dict.fromkeys(("entrypoint", "runtimeEnvYAML", "entrypointResources"), STRING),
        **dict.fromkeys(("entrypointNumCpus", "entrypointNumGpus"), AMOUNT),
        **dict.fromkeys(("activeDeadlineSeconds", "preRunningDeadlineSeconds"), whole(1)),
        **dict.fromkeys(("backoffLimit", "ttlSecondsAfterFinished"), _COUNT),
        **dict.fromkeys(("shutdownAfterJobFinishes", "suspend"), BOOLEAN),
        "jobId": matching("at most 200 characters, with no '/', space or leading '.'", r"(?!\.)[^/\s]{0,200}"),
        "metadata": _STRING_MAP,
        "submissionMode": one_of("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"),
        "rayClusterSpec": CLUSTER_SPEC,
        "clusterSelector": _STRING_MAP,
        "submitterPodTemplate": _TEMPLATE,
        "submitterConfig": Record({"backoffLimit": _COUNT}),
        "deletionStrategy": _DELETION,
        "managedBy": _MANAGED_BY,
    }
)

KINDS = {
    kind: Record({"metadata": _METADATA, "spec": spec}, required=("metadata", "spec"), open=True)
    for kind, spec in (("RayCluster", CLUSTER_SPEC), ("RayService", _SERVICE_SPEC), ("RayJob", _JOB_SPEC))
}
