"""Rules for a RayService's incremental upgrade."""

from rayledger_core.kube import nested
from rayledger_core.ray import attachment, labels
from rayledger_core.ray.model import RayManifest, ServiceSpec
from rayledger_core.ray.model.service import UpgradeOptions
from rayledger_core.ray.validation import schema, shapes
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_OPTIONS = "spec.upgradeStrategy.clusterUpgradeOptions"
_ANNOTATION = f"metadata.annotations[{labels.GATEWAY}]"
MAX_HOSTNAMES = 16
"""The Gateway API's limit."""


def check(service: RayManifest) -> Problems:
    spec = ServiceSpec.at(service.body, "spec")
    written = {
        _OPTIONS: nested.at(spec, "upgradeStrategy", "clusterUpgradeOptions"),
        _ANNOTATION: nested.at(service.body, "metadata", "annotations", labels.GATEWAY),
    }
    if not spec.incremental:
        unused = (path for path, value in written.items() if value is not None)
        yield from (warning(path, "has no effect outside an incremental upgrade") for path in unused)
        return
    if not service.cluster_spec.autoscaling:
        why = "the autoscaler sizes each cluster to its share"
        yield invalid(
            "spec.rayClusterConfig.enableInTreeAutoscaling", f"must be true for an incremental upgrade: {why}"
        )
    if any(nested.string(port, "name").startswith("serve-") for port in service.cluster_spec.head.ray_container.ports):
        yield warning(
            "spec.rayClusterConfig.headGroupSpec.template.spec.containers[0].ports",
            "has a further Serve port, such as gRPC's, but an incremental upgrade routes only HTTP on the port serve; "
            "other traffic stays on the old cluster while that shrinks",
        )
    if written[_OPTIONS] is None:
        yield invalid(_OPTIONS, "is required for an incremental upgrade")
        return
    options = spec.upgrade_options
    yield from _pace(options)
    yield from _hostnames(options, _OPTIONS)
    if written[_ANNOTATION] is not None:
        yield from _annotation(written[_ANNOTATION], options)
    if not (options.gateway_class_name or attachment.Attachment.of(service.body).shared):
        yield invalid(
            f"{_OPTIONS}.gatewayClassName", f"is required, unless gatewayRef or {labels.GATEWAY} names a Gateway"
        )


def _pace(options: UpgradeOptions) -> Problems:
    for name in ("stepSizePercent", "intervalSeconds"):
        if name not in options:
            yield invalid(f"{_OPTIONS}.{name}", "is required")
    for name in ("maxSurgePercent", "stepSizePercent"):
        if not 1 <= options.get(name, 1) <= 100:
            why = "; with 0 the upgrade would never end" if options[name] == 0 else ""
            yield invalid(f"{_OPTIONS}.{name}", f"must be from 1 to 100{why}")
    if options.get("intervalSeconds", 1) < 1:
        yield invalid(f"{_OPTIONS}.intervalSeconds", "must be at least 1")
    if 1 <= options.max_surge_percent < options.step_size_percent <= 100:
        yield invalid(f"{_OPTIONS}.stepSizePercent", "must not be above maxSurgePercent")


def _annotation(text: str, options: UpgradeOptions) -> Problems:
    fields = attachment.parse_annotation(text) or {}
    if fields.keys().isdisjoint(attachment.FIELDS):
        yield invalid(_ANNOTATION, "must be [NAMESPACE/]NAME[:LISTENER], or a JSON object with gatewayRef or httpRoute")
        return
    yield from shapes.check(fields, schema.ATTACHMENT, _ANNOTATION)
    yield from _hostnames(fields, _ANNOTATION)
    for name in attachment.FIELDS:
        if name in fields and name in options:
            yield warning(_ANNOTATION, f"is overridden by {_OPTIONS}.{name}")


def _hostnames(fields: Json, path: str) -> Problems:
    if len(nested.sequence(fields, "httpRoute", "hostnames")) > MAX_HOSTNAMES:
        yield invalid(f"{path}.httpRoute.hostnames", f"must have at most {MAX_HOSTNAMES} entries")
