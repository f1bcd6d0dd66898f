"""What is watched."""

from dataclasses import dataclass, field

from rayledger_core.ray import labels
from rayledger_core.state.history.roles import WORKLOAD_LABELS
from rayledger_runtime.kube import RESOURCES
from rayledger_runtime.rights import WATCHING
from rayledger_runtime.settings import Settings

RAY_KINDS = ("RayService", "RayJob", "RayCluster")
OPERATOR = "KubeRayOperator"
OPERATOR_LABEL = "app.kubernetes.io/component", "kuberay-operator"


@dataclass(frozen=True, eq=False)
class WatchSpec:
    kind: str
    namespace: str = ""
    selectors: dict[str, str] = field(default_factory=dict)
    name: str = ""
    """What it is called when it cannot be listed, if not by its kind."""

    @property
    def required(self) -> bool:
        return not self.name and any(right.kind == self.kind for right in WATCHING)


def stages(settings: Settings) -> list[list[WatchSpec]]:
    """A stage's objects are published after the earlier stages'.

    Owners come before what they own, whose messages may quote their secrets. Events come last, since only those about
    a known object are kept.
    """

    def each(*kinds: str, **selectors: str) -> list[WatchSpec]:
        return [WatchSpec(kind, namespace, selectors) for kind in kinds for namespace in settings.namespace or [""]]

    def operator(kind: str, *terms: str) -> WatchSpec:
        selector = ",".join((*terms, *(f"!{label}" for label in WORKLOAD_LABELS)))
        return WatchSpec(kind, "", {"labelSelector": selector}, name=OPERATOR)

    definitions = [
        WatchSpec("CustomResourceDefinition", selectors={"fieldSelector": f"metadata.name={RESOURCES[kind]}"})
        for kind in RAY_KINDS
    ]
    return [
        [*definitions, WatchSpec("Namespace"), WatchSpec("Node"), *each("RayService", "RayJob")],
        each("RayCluster"),
        [
            *each("Pod", labelSelector=labels.NODE_TYPE),
            # A label selector cannot say "any ray.io label", so these are filtered here rather than by the server.
            *each("Service", "Job", "Ingress", "PodDisruptionBudget"),
            operator("Deployment", "=".join(OPERATOR_LABEL)),
            # KubeRay's Helm chart puts that label on the pod alone.
            operator("Deployment", f"{labels.APP_NAME}=kuberay-operator", "!=".join(OPERATOR_LABEL)),
        ],
        [
            *each("EndpointSlice"),
            *each("Pod", labelSelector=f"{labels.ORIGIN_KIND}=RayJob,!{labels.NODE_TYPE}"),
            operator("Pod", "=".join(OPERATOR_LABEL)),
        ],
        each("Event"),
    ]
