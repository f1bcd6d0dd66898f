"""Walks from a symptom down what it depends on, to the earliest abnormal thing that fits in time."""

import re
from dataclasses import dataclass
from datetime import timedelta

from rayledger_core.causes.error_families import family_of
from rayledger_core.diagnosis.anomalies import Anomalies, Anomaly, Layer, Symptom, Weight
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.reasoning import in_kubernetes, in_ray, in_spec
from rayledger_core.diagnosis.spec_fields import HEAD
from rayledger_core.diagnosis.text import error_line
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray.errors import innermost_error

EDIT_WINDOW = timedelta(minutes=30)
"""An edit can take this long to show."""
LINK_WINDOW = timedelta(minutes=3)
"""Ray can take this long to give up on a node."""
CLOCK_SLACK = timedelta(seconds=15)
"""Things are dated by different clocks, and some only by when they were polled."""
_VARYING = re.compile(r"[\w-]*\d[\w-]*|(?<=-)[a-z]{5}\b|(?<=: )spec\..*")
"""Times, ids, the ends of pods' names, and the field of a finding of `check`."""


@dataclass(frozen=True)
class Walk:
    chain: tuple[Anomaly, ...]
    """What an id, a name or a pod links to the symptom, the earliest cause first."""
    suspects: tuple[Anomaly, ...]
    """The rest of what fits in time, the likeliest first."""


def anomalies_of(owner: OwnerContext, cluster: ClusterContext | None, name: str = "") -> Anomalies:
    """Of an owner and one of its clusters. `name` is that of a cluster which may be gone."""
    inspection = cluster.inspection if cluster and owner.wanted else owner.inspection(cluster.name if cluster else name)
    if cluster:
        yield from in_ray.in_serve(cluster)
        yield from in_ray.in_answers(cluster)
        yield from in_kubernetes.in_pods(cluster)
        yield from in_spec.in_scalings(cluster)
    if cluster and cluster.obj is not owner.obj:
        yield from in_kubernetes.in_status(owner.view, cluster.obj)
    yield from in_ray.in_work(inspection)
    yield from in_ray.in_processes(inspection)
    yield from in_kubernetes.in_submitter(owner)
    yield from in_kubernetes.in_status(owner.view, owner.obj)
    yield from in_spec.in_changes(owner)
    # During a rollout, the spec is that of the next cluster.
    if not (cluster and cluster.active and owner.rolling_out):
        yield from in_spec.in_checks(owner)
        yield from in_spec.in_settings(owner)


def walk(symptom: Symptom, anomalies: Anomalies) -> Walk:
    fitting = sorted((each for each in anomalies if _fits(symptom, each)), key=lambda each: _rank(symptom, each))
    edits = [each for each in fitting if each.layer is Layer.SPEC and each.at]
    ranked = distinct([each for each in fitting if each not in edits[1:]])
    chain: list[Anomaly] = []
    step = next((each for each in ranked if _is_named(symptom, each) and each.weight > Weight.REACTION), None)
    while step:
        chain.insert(0, step)
        step = next((each for each in fitting if _lies_under(each, chain[0])), None)
    if not chain and ranked and (under := next((each for each in fitting if _lies_under(each, ranked[0])), None)):
        ranked = distinct([under, *ranked])
    said = set(map(_gist, chain))
    return Walk(tuple(chain), tuple(each for each in ranked if _gist(each) not in said))


def distinct(anomalies: list[Anomaly]) -> list[Anomaly]:
    """The first of each that differ in more than a time, an id or the source that reports them."""
    first: dict[str, Anomaly] = {}
    for each in anomalies:
        first.setdefault(_gist(each), each)
    return list(first.values())


def is_complaint(anomaly: Anomaly) -> bool:
    """Whether one of Ray's processes logged it, and it is not about how their pod is set up. Few of those do harm."""
    if anomaly.layer is not Layer.PROCESS:
        return False
    family = family_of(error_line(anomaly.error))
    return not (family and family.of_platform)


def _gist(anomaly: Anomaly) -> str:
    error = innermost_error(anomaly.error)
    return _VARYING.sub("", error.inner[0] if error else anomaly.claim.text)


def _fits(symptom: Symptom, anomaly: Anomaly) -> bool:
    if not symptom.concern & anomaly.explains or (anomaly.app and symptom.apps and anomaly.app not in symptom.apps):
        return False
    if symptom.groups and anomaly.group not in ("", HEAD, *symptom.groups):
        return False
    if anomaly.at is None:
        return True
    if anomaly.layer is Layer.SPEC:
        return symptom.since - EDIT_WINDOW <= anomaly.at <= symptom.since + CLOCK_SLACK
    if symptom.latest and anomaly.at > symptom.latest + CLOCK_SLACK:
        return False
    return anomaly.lasts or anomaly.at >= symptom.earliest


def _rank(symptom: Symptom, anomaly: Anomaly) -> tuple[object, ...]:
    """The lowest is the likeliest cause: the weightiest, then the closest, the deepest and the earliest."""
    close = anomaly.pod in symptom.pods or anomaly.app in symptom.apps or _is_named(symptom, anomaly)
    elsewhere = bool(anomaly.pod and symptom.pods) and not close
    # Ray's processes log errors that harm nothing, so one counts for less than a fault of the workload itself.
    aside = anomaly.layer is Layer.PROCESS and anomaly.weight < Weight.DECISIVE and not close
    # Of two edits, the later is the likelier.
    at = (anomaly.at or EPOCH).timestamp() * (-1 if anomaly.layer is Layer.SPEC else 1)
    weight = anomaly.weight - (aside and is_complaint(anomaly))
    return -weight, elsewhere, aside, not close, -anomaly.layer, at, anomaly.claim.text


def _is_named(symptom: Symptom, anomaly: Anomaly) -> bool:
    names = (name for name in (*anomaly.names, anomaly.pod) if len(name) > 2 and name in symptom.error)
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", symptom.error) for name in names)


def _lies_under(lower: Anomaly, upper: Anomaly) -> bool:
    """Whether the one took the other with it: it is the loss of the process, Ray node or container that held it."""
    is_loss = lower.layer > Layer.PROCESS or (lower.layer, lower.weight) == (Layer.PROCESS, Weight.DECISIVE)
    if lower.layer <= upper.layer or not is_loss or not (lower.pod and lower.pod == upper.pod):
        return False
    if lower.weight is Weight.REACTION or lower.lasts or not (lower.at and upper.at):
        return False
    return upper.at - LINK_WINDOW <= lower.at <= upper.at + CLOCK_SLACK
