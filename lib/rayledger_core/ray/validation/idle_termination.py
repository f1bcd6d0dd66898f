"""Rules for idle termination."""

from rayledger_core.ray import labels
from rayledger_core.ray.idle_termination import OPTIONS, SUSPEND, has_opted_in, stands_alone
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.validation.problems import Problems, invalid, warning

_ONLY_ALONE = (
    "only for a RayCluster that stands alone: a RayService's cluster is there to serve, "
    "and shutdownAfterJobFinishes or deletionStrategy ends a RayJob's"
)


def check(manifest: RayManifest, path: str) -> Problems:
    spec = manifest.cluster_spec
    annotated = [
        f"metadata.annotations[{key}]" for key in (labels.IDLE_TIMEOUT, labels.IDLE_POLICY) if manifest.annotation(key)
    ]
    if not stands_alone(manifest):
        asked = (field for field in (OPTIONS, SUSPEND) if spec.get(field) not in (None, False))
        yield from (invalid(f"{path}.{field}", f"is {_ONLY_ALONE}") for field in asked)
        yield from (warning(field, f"has no effect, as it is {_ONLY_ALONE}") for field in annotated)
    elif OPTIONS in spec:
        yield from (warning(field, f"has no effect, as {path}.{OPTIONS} is set") for field in annotated)
    elif not has_opted_in(manifest):
        yield from (warning(field, f"has no effect without {labels.IDLE_TIMEOUT}") for field in annotated)
    if has_opted_in(manifest) and not spec.head.dashboard_enabled:
        field = f"{path}.headGroupSpec.rayStartParams[include-dashboard]"
        yield warning(field, "turns off the dashboard, without which the cluster is never found idle")
