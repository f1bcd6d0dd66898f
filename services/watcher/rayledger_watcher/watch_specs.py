"""What the watcher lists and watches, derived from the table of kinds."""

from dataclasses import dataclass, field
from itertools import groupby

from rayledger_core.ray import labels
from rayledger_core.ray.kinds import CHILD_KINDS, KINDS, RAY_KINDS
from rayledger_runtime.settings import Settings

OPERATOR = "KubeRayOperator"
OPERATOR_LABEL = labels.COMPONENT, "kuberay-operator"
SUBMITTER_PODS = f"{labels.ORIGIN_KIND}=RayJob,!{labels.NODE_TYPE}"
FILTERED_KINDS = {name: kind for name, kind in CHILD_KINDS.items() if kind.watched and name != "Pod"}
"""A label selector cannot say "any ray.io label", so we filter these kinds ourselves."""


@dataclass(frozen=True, eq=False)
class WatchSpec:
    kind: str
    namespace: str = ""
    selectors: dict[str, str] = field(default_factory=dict)
    for_operator: bool = False
    """It looks for KubeRay's operator. A refusal is then reported under the name `OPERATOR`, not under its kind."""

    @property
    def required(self) -> bool:
        return not self.for_operator and KINDS[self.kind].required

    @property
    def add_on(self) -> bool:
        return KINDS[self.kind].add_on


def stages(settings: Settings) -> list[list[WatchSpec]]:
    """The watches in the order in which a snapshot publishes their lists.

    Owners come before what they own, whose messages may quote their secrets. Events come last, since only those about
    a known object are kept.
    """

    def each(*kinds: str, **selectors: str) -> list[WatchSpec]:
        return [WatchSpec(kind, namespace, selectors) for kind in kinds for namespace in settings.namespace or [""]]

    def operator(kind: str, *terms: str) -> WatchSpec:
        selector = ",".join((*terms, *(f"!{label}" for label in labels.WORKLOAD_LABELS)))
        return WatchSpec(kind, "", {"labelSelector": selector}, for_operator=True)

    definitions = [
        WatchSpec("CustomResourceDefinition", selectors={"fieldSelector": f"metadata.name={kind.resource}"})
        for kind in RAY_KINDS.values()
        if not kind.add_on
    ]
    topmost, *owned = (each(*names) for _, names in groupby(RAY_KINDS, lambda name: RAY_KINDS[name].height))
    return [
        [*definitions, WatchSpec("Namespace"), WatchSpec("Node"), *topmost],
        *owned,
        [
            *each("Pod", labelSelector=labels.NODE_TYPE),
            *each(*(name for name, kind in FILTERED_KINDS.items() if not (kind.indirect or kind.labelled))),
            *each(*(name for name, kind in FILTERED_KINDS.items() if kind.labelled), labelSelector=labels.CLUSTER),
            operator("Deployment", "=".join(OPERATOR_LABEL)),
            # KubeRay's Helm chart puts that label on the pod alone.
            operator("Deployment", f"{labels.APP_NAME}=kuberay-operator", "!=".join(OPERATOR_LABEL)),
        ],
        [
            *each(*(name for name, kind in FILTERED_KINDS.items() if kind.indirect)),
            *each("Pod", labelSelector=SUBMITTER_PODS),
            operator("Pod", "=".join(OPERATOR_LABEL)),
        ],
        each("Event"),
    ]
