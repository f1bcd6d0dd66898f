"""The RayCluster behind a RayService."""

from rayledger_core import labels, specs
from rayledger_core.builders import metadata
from rayledger_proto.base import Json

_PASSED_ON = (labels.DISRUPTION_BUDGET, labels.ROLLING_UPDATE)


def service_cluster(service: Json, *, name: str) -> Json:
    annotations = metadata.inheritable(service, "annotations")
    annotations |= {key: value for key in _PASSED_ON if (value := specs.annotation(service, key))}
    # With a foreign version and no group count, a returning KubeRay updates this cluster in place and
    # does not replace it, whether it is active or pending.
    annotations[labels.KUBERAY_VERSION] = labels.OUR_VERSION
    annotations.pop(labels.SPEC_HASH, None)
    annotations.pop(labels.NUM_WORKER_GROUPS, None)
    own_labels = metadata.inheritable(service, "labels") | metadata.origin_labels(service)
    cluster = metadata.child(service, "ray.io/v1", "RayCluster", name, own_labels, annotations)
    return cluster | {"spec": specs.copied(service["spec"]["rayClusterConfig"])}
