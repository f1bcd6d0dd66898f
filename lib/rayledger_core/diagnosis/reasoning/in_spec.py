"""What has changed in a spec, what `rayledger check` finds in it, and where it departs from the defaults."""

import re
from weakref import WeakKeyDictionary

from rayledger_core import lint
from rayledger_core.diagnosis.anomalies import Anomalies, Anomaly, Concern, Layer, Weight
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.spec_fields import SpecField, fields_of
from rayledger_core.diagnosis.text import name_writer
from rayledger_core.kube.text import clock, sentence, some
from rayledger_core.state import RayObject

SETTINGS_NAMED = 4
_CHECKS = {
    "invalid-spec": (Weight.FAULT, Concern.ANY),
    "invalid-serve-config": (Weight.DECISIVE, Concern.APPS),
    "replica-fits-no-pod": (Weight.DECISIVE, Concern.WORKLOAD),
    "replicas-exceed-cluster": (Weight.FAULT, Concern.APPS),
    "memory-too-small": (Weight.DECISIVE, Concern.PODS),
    "object-store-too-large": (Weight.FAULT, Concern.ANY),
    "ray-versions-differ": (Weight.DECISIVE, Concern.ANY),
    "ray-version-misstated": (Weight.FAULT, Concern.PODS),
    "port-mismatch": (Weight.FAULT, Concern.PODS | Concern.DASHBOARD | Concern.APPS),
    "listens-on-loopback": (Weight.DECISIVE, Concern.ANY),
    "cluster-dns-off": (Weight.FAULT, Concern.PODS),
    "storage-namespace-pinned": (Weight.CIRCUMSTANCE, Concern.SERVE),
    "spec-warning": (Weight.REACTION, Concern.ANY),
}
"""By code, the findings of `check` that can explain a failure."""
_CHECKS_UNDER_KUBERAY = {
    "auth-mode-missing": (Weight.CIRCUMSTANCE, Concern.PODS),
    "auth-token-missing": (Weight.CIRCUMSTANCE, Concern.PODS),
    "head-port-dropped": (Weight.CIRCUMSTANCE, Concern.ANY),
    "entrypoint-split": (Weight.CIRCUMSTANCE, Concern.WORK),
}
_UNUSUAL = re.compile(
    r"rayStartParams\.(?!num-cpus|object-store-memory|dashboard-host)|\.env\[(?:RAY_(?!AUTH_MODE)|(?i:\w*_proxy)|PYTHON)"
    r"|containers\[0\]\.(?:command\[0\]|args\[0\]|lifecycle)|\.(?:runAsUser|readOnlyRootFilesystem|hostNetwork)$"
    r"|\.(?:dnsPolicy|proxy_location)$|\.(?:http_options|grpc_options|autoscalerOptions)\.|Probe\.(?:exec|\w+\.port)"
)
_PART = re.compile(r".*?\.(?:workerGroupSpecs|applications)\[\d+\]")
_CHECKED: WeakKeyDictionary[RayObject, list[lint.LintFinding]] = WeakKeyDictionary()


def in_changes(owner: OwnerContext) -> Anomalies:
    for edit in owner.history.edits:
        fields = some((f"spec.{path}" for path in edit.paths), 3) or "the spec"
        claim = seen(f"{name_writer(edit.manager)} changed {fields} at {clock(edit.at)}.", edit, at=edit.at)
        yield Anomaly(Layer.SPEC, Weight.CIRCUMSTANCE, claim, edit.at, remedy="If it began with that edit, revert it.")


def in_scalings(cluster: ClusterContext) -> Anomalies:
    for each in [each for each in cluster.history.scalings if each.new < each.old][-1:]:
        text = f"{name_writer(each.manager)} scaled group {each.group} from {each.old} to {each.new}"
        claim = seen(f"{text} at {clock(each.at)}.", each, at=each.at)
        yield Anomaly(Layer.POD, Weight.CIRCUMSTANCE, claim, each.at, explains=Concern.WORKLOAD)


def in_checks(owner: OwnerContext) -> Anomalies:
    obj, known = owner.obj, _CHECKS if owner.managed else _CHECKS | _CHECKS_UNDER_KUBERAY
    if obj not in _CHECKED:
        _CHECKED[obj] = [] if obj.omitted else lint.check(obj.body)
    head_runs = any(each.head_up_since for each in owner.clusters)
    for found in (each for each in _CHECKED[obj] if each.code in known):
        # Whatever was to keep the head from starting has not.
        if head_runs and found.code in ("auth-token-missing", "memory-too-small") and "workerGroup" not in found.field:
            continue
        weight, explains = known[found.code]
        claim = inferred(sentence(f"`rayledger check` finds {found.code}: {found.field} {found.message}"), obj)
        # The field may be absent, and its neighbours then tell whose it is.
        part = _PART.match(found.field)
        beside = next((each for each in fields_of(obj) if part and each.path.startswith(part[0])), SpecField("", None))
        yield Anomaly(
            Layer.SPEC,
            weight,
            claim,
            None,
            lasts=True,
            explains=explains,
            group=beside.pod,
            app=beside.app,
            remedy=found.fix,
        )


def in_settings(owner: OwnerContext) -> Anomalies:
    if unusual := [str(each) for each in fields_of(owner.obj) if _UNUSUAL.search(each.path)]:
        claim = seen(f"The spec departs from the defaults in {some(unusual, SETTINGS_NAMED, '; ')}.", owner.obj)
        yield Anomaly(Layer.SPEC, Weight.REACTION, claim, None, lasts=True, explains=Concern.PODS | Concern.DASHBOARD)
