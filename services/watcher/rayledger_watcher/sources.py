"""What is watched."""

from dataclasses import dataclass, field

from rayledger_core import labels
from rayledger_core.past.roles import WORKLOAD_LABELS
from rayledger_runtime.kube import RESOURCES
from rayledger_runtime.rights import WATCHING
from rayledger_runtime.settings import Settings

RAY_KINDS = ("RayService", "RayJob", "RayCluster")
OPERATOR = "KubeRayOperator"
OPERATOR_LABEL = "app.kubernetes.io/component", "kuberay-operator"


@dataclass(frozen=True, eq=False)
class Source:
    kind: str
    namespace: str = ""
    selectors: dict[str, str] = field(default_factory=dict)
    name: str = ""
    """What it is called when it cannot be listed, if not by its kind."""

    @property
    def required(self) -> bool:
        return not self.name and any(right.kind == self.kind for right in WATCHING)


def sources(settings: Settings) -> list[Source]:
    """Owners come before what they own, and Events last, since only those about a known object are kept."""
    namespaces = settings.namespace or [""]
    pods = {"labelSelector": labels.NODE_TYPE}
    submitters = {"labelSelector": f"{labels.ORIGIN_KIND}=RayJob,!{labels.NODE_TYPE}"}
    operator = {"labelSelector": ",!".join(("=".join(OPERATOR_LABEL), *WORKLOAD_LABELS))}
    # A label selector cannot say "any ray.io label", so most kinds are filtered here rather than by the server.
    kinds = (*RAY_KINDS, "Pod", "Service", "EndpointSlice", "Job", "Ingress", "PodDisruptionBudget")
    return [
        *(
            Source("CustomResourceDefinition", selectors={"fieldSelector": f"metadata.name={RESOURCES[kind]}"})
            for kind in RAY_KINDS
        ),
        Source("Namespace"),
        Source("Node"),
        *(Source(kind, namespace, pods if kind == "Pod" else {}) for kind in kinds for namespace in namespaces),
        *(Source("Pod", namespace, submitters) for namespace in namespaces),
        *(Source(kind, "", operator, name=OPERATOR) for kind in ("Deployment", "Pod")),
        *(Source("Event", namespace) for namespace in namespaces),
    ]
