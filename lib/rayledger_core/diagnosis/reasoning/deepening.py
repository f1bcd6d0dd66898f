"""Adds to each finding that names only a symptom what lies behind it: the field, the deeper cause and the suspects."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from rayledger_core.causes.error_families import MISSING_FILE, MISSING_MODULE, family_of
from rayledger_core.diagnosis.anomalies import Anomaly, Concern, Layer, Symptom, Weight
from rayledger_core.diagnosis.claims import inferred
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding
from rayledger_core.diagnosis.reasoning.walk import CLOCK_SLACK, LINK_WINDOW, anomalies_of, walk
from rayledger_core.diagnosis.spec_fields import HEAD, SUBMITTER, Reading, fields_named, read_error
from rayledger_core.diagnosis.text import error_line
from rayledger_core.ray.errors import innermost_error, names_a_fault, reports_a_loss
from rayledger_core.state import Pod
from rayledger_proto.incidents import Claim

MAX_SUSPECTS, FEW_SUSPECTS = 6, 3
SYMPTOM_KINDS = {
    "AgentUnavailable": Concern.PODS,
    "AutoscalerStalled": Concern.PODS,
    "DashboardUnreachable": Concern.DASHBOARD,
    "JobFailed": Concern.WORK,
    "JobNotStarting": Concern.WORK | Concern.DASHBOARD,
    "PodCannotStart": Concern.PODS,
    "ReplicasRestarting": Concern.APPS,
    "RequestsFailing": Concern.REQUESTS,
    "RequestsHanging": Concern.REQUESTS,
    "ServeAppFailed": Concern.APPS,
    "ServeAppsMissing": Concern.APPS,
    "ServeRegressed": Concern.SERVE | Concern.PODS,
    "Unexplained": Concern.ANY,
    "UpgradeStalled": Concern.APPS | Concern.PODS,
    "WorkerCannotJoin": Concern.PODS,
}
"""The kinds that leave the cause open, each with what the walk looks for behind it."""
LOSS_KINDS = ("HeadStateLost", "GcsStoreFault", "ProbeFault")
"""These name what happened to a pod. What Ray's processes logged just before may say why."""
_UNSURE = ("ServeRegressed", "Unexplained", "UpgradeStalled")
_REPLACING = re.compile(r"marking it unhealthy|failed health check, stopping it|are UNHEALTHY")
"""What Serve's controller logs of each replica that it replaces, whatever the reason."""
_REQUEST_WINDOW = timedelta(seconds=45)


def deepened(owner: OwnerContext, finding: Finding) -> Finding:
    kind = finding.kind.name
    if kind in LOSS_KINDS:
        return _with_last_words(owner, finding)
    if kind == "PodCannotStart" and finding.detail not in ("crash", "init"):
        return _with_field(owner, finding)
    if kind not in SYMPTOM_KINDS:
        return finding
    cluster, quote = _cluster_of(owner, finding), _quote_in(finding.cause)
    symptom = _symptom(owner, cluster, finding, _error_in(quote) if quote else "")
    failure = owner.history.job_failure
    found = walk(symptom, anomalies_of(owner, cluster, failure.cluster if failure else ""))
    explained = finding.error_read or (names_a_fault(symptom.error) and not reports_a_loss(symptom.error))
    chain = [] if explained else [each for each in found.chain if _is_news(each, finding)]
    suspects = [each for each in found.suspects if _is_news(each, finding)]
    if not (chain or finding.error_read):
        chain = [each for each in suspects if _left_it_missing(symptom, each)][:1]
    if not (explained or chain):
        best = (each for each in suspects if (each.weight, each.layer) == (suspects[0].weight, suspects[0].layer))
        chain = [each for each in best if _accounts_for(symptom, each)][:1]
    if quote and not (finding.error_read or chain):
        unread, finding = finding, _with_reading(owner, cluster, finding, quote, symptom)
        explained = explained or (finding.remedy != unread.remedy and not reports_a_loss(symptom.error))
    finding = _with_chain(owner, finding, chain)
    # Beside a cause that is known, only faults and edits are worth reading.
    least = Weight.REACTION if kind in _UNSURE else Weight.FAULT if explained or chain else Weight.CIRCUMSTANCE
    suspects = [each for each in suspects if each.weight >= least or (each.remedy and each.claim.at)]
    suspects = [each for each in suspects if each not in chain and not _means_the_same(each, finding)]
    if kind == "ReplicasRestarting":
        suspects = [each for each in suspects if not _REPLACING.search(error_line(each.error))]
    most = MAX_SUSPECTS if kind in _UNSURE else FEW_SUSPECTS
    return _with_suspects(owner, finding, suspects[:most], leads=not (explained or chain))


def _left_it_missing(symptom: Symptom, anomaly: Anomaly) -> bool:
    """Ray can go on with a runtime environment that it failed to set up, and the code then finds nothing there."""
    if anomaly.layer is not Layer.RUNTIME_ENV or anomaly.weight < Weight.FAULT:
        return False
    return family_of(symptom.error) in (MISSING_MODULE, MISSING_FILE)


def _means_the_same(anomaly: Anomaly, finding: Finding) -> bool:
    """Ray reports one fault in several places, and in other words each time."""
    family = family_of(error_line(anomaly.error))
    return family is not None and any(family.meaning in each.text for each in finding.cause)


def _accounts_for(symptom: Symptom, anomaly: Anomaly) -> bool:
    """Whether it is what the symptom leaves unsaid, though no name links the two."""
    if symptom.concern is Concern.REQUESTS and anomaly.layer is Layer.REPLICA:
        return anomaly.weight >= Weight.FAULT and names_a_fault(anomaly.error)
    crashed = (anomaly.layer, anomaly.weight) == (Layer.PROCESS, Weight.DECISIVE)
    return crashed and reports_a_loss(symptom.error)


def _with_field(owner: OwnerContext, finding: Finding) -> Finding:
    """Kubernetes has given its reason, which names a Secret, a volume or an image, but not where the spec has it."""
    pods = (owner.view.objects.get(ref.uid, Pod) for ref in finding.affected)
    group = next((pod.group or SUBMITTER for pod in pods if pod), "")
    named = fields_named(owner.obj, finding.cause[0].text, pod=group)
    return replace(finding, cause=(*finding.cause, *Reading(None, named, named=True).claims(owner.obj)))


def _with_last_words(owner: OwnerContext, finding: Finding) -> Finding:
    pods = frozenset(ref.name for ref in finding.affected if ref.kind == "Pod")
    symptom = Symptom(Concern.PODS, finding.since, finding.since - LINK_WINDOW, latest=finding.since, pods=pods)
    found = walk(symptom, anomalies_of(owner, _cluster_of(owner, finding))).suspects
    layers = (Layer.PROCESS,) if finding.error_read else (Layer.PROCESS, Layer.SPEC)
    faults = (each for each in found if each.layer in layers and each.weight >= Weight.FAULT)
    return _with_suspects(owner, finding, [each for each in faults if _is_news(each, finding)][:2], leads=False)


def _cluster_of(owner: OwnerContext, finding: Finding) -> ClusterContext | None:
    if owner.job:
        own = owner.view.objects.cluster_of(owner.job)
        failure = owner.history.job_failure if finding.blame else None
        same = own and not own.deleted_at and (failure is None or failure.cluster == own.name)
        return ClusterContext(owner, own, active=True) if own and same else None
    return next((each for each in owner.clusters if each.ref in finding.affected), next(iter(owner.clusters), None))


def _symptom(owner: OwnerContext, cluster: ClusterContext | None, finding: Finding, error: str) -> Symptom:
    concern, since = finding.concern or SYMPTOM_KINDS[finding.kind.name], finding.since
    pods = frozenset(ref.name for ref in finding.affected if ref.kind == "Pod")
    if finding.blame and owner.job:
        last = owner.history.job
        whole = f"{last.state.message}\n" if last and reports_a_loss(error) else ""
        began = max(owner.obj.created, since - 2 * LINK_WINDOW)
        return Symptom(concern, since, began, latest=since, pods=pods, error=whole + error)
    earliest = since - (_REQUEST_WINDOW if concern is Concern.REQUESTS else LINK_WINDOW)
    if concern is Concern.PODS and cluster:
        groups = frozenset(pod.group for pod in cluster.pods if pod.name in pods)
        # Workers that fail beside a head that is up are not failing for what happened to the head before.
        up = cluster.head_up_since if groups and HEAD not in groups else None
        return Symptom(concern, since, max(earliest, up or earliest), pods=pods, groups=groups, error=error)
    records = cluster.history.apps if cluster and concern & Concern.SERVE else {}
    apps = frozenset(name for name in records if name in finding.apps or f'"{name}"' in finding.summary)
    # The apps had got over whatever came before they last began to serve, or were given another config.
    fresh_starts = [app.serving_since for name, app in records.items() if name in apps or not apps]
    fresh_starts += [each.at for each in owner.history.edits if records and "serve" in each.parts]
    earliest = max([earliest, *(at for at in fresh_starts if at and at <= since)])
    return Symptom(concern, since, min(earliest, since - CLOCK_SLACK / 5), pods=pods, apps=apps, error=error)


def _error_in(claim: Claim) -> str:
    return claim.output or claim.text.partition(": ")[2]


def _quote_in(claims: Sequence[Claim]) -> Claim | None:
    """The claim that quotes the most telling error."""
    quotes = [each for each in claims if each.output or names_a_fault(_error_in(each))]
    return next((each for each in quotes if names_a_fault(_error_in(each))), next(iter(quotes), None))


def _is_news(anomaly: Anomaly, finding: Finding) -> bool:
    """Whether the finding does not say so already."""
    error, claim = innermost_error(anomaly.error), anomaly.claim
    said = "\n".join(f"{each.text}\n{each.output}" for each in finding.cause)
    if error and error.inner[0][:100] in said:
        return False
    if all("connection error code 2" in text for text in (said, anomaly.error)):
        return False
    if anomaly.container and not error and f" {anomaly.container} " in finding.summary:
        return False
    # A rule may cite an edit without its fields.
    if anomaly.layer is Layer.SPEC and "serveConfigV2." in claim.text:
        return claim.text not in said
    cited = any(claim.at and each.at == claim.at and {*each.evidence} & {*claim.evidence} for each in finding.cause)
    return not cited and claim.text not in said


def _with_reading(
    owner: OwnerContext, cluster: ClusterContext | None, finding: Finding, quote: Claim, symptom: Symptom
) -> Finding:
    ended = [each.group for each in cluster.history.terminations if each.pod.name in symptom.pods] if cluster else []
    group = ended[-1] if len(set(ended)) == 1 and symptom.concern is Concern.PODS else ""
    app = next(iter(symptom.apps)) if len(symptom.apps) == 1 else ""
    reading = read_error(owner.obj, _error_in(quote), pod=group, app=app)
    said = " ".join(each.text for each in finding.cause)
    if reading.family and reading.family.meaning[1:-1] in finding.summary:
        reading = reading._replace(family=None)
    if not (claims := reading.claims()) or claims[0].text in said:
        return finding
    after = finding.cause.index(quote) + 1
    claim = quote.model_copy(update={"text": claims[0].text, "seen": False, "output": "", "at": None})
    cause = (*finding.cause[:after], claim, *finding.cause[after:])
    return replace(finding, cause=cause, remedy=_first(reading.remedy, finding))


def _with_chain(owner: OwnerContext, finding: Finding, chain: list[Anomaly]) -> Finding:
    if not chain:
        return finding
    claim, remedy = _explained(owner, chain[0])
    link = inferred("That fits in time and place with what follows, so it is the likely cause.")
    cause = (claim, *(each.claim for each in chain[1:]), link, *finding.cause)
    return replace(finding, cause=cause, remedy=_first(remedy, finding))


def _with_suspects(owner: OwnerContext, finding: Finding, suspects: list[Anomaly], *, leads: bool) -> Finding:
    """`leads` says that nothing better than the first suspect is known."""
    claims = tuple(_explained(owner, each)[0] if not index else each.claim for index, each in enumerate(suspects))
    before = owner.open_incidents.get(finding.kind.key(owner.obj.uid, finding.detail))
    if finding.blame and before and len(before.suspects) > len(claims):
        # A failed job's cluster is soon deleted, and with it what was known of its pods.
        claims = before.suspects
    remedy = _explained(owner, suspects[0])[1] if leads and suspects else ""
    if remedy and remedy not in finding.remedy and finding.severity != "info":
        step = f"For the first suspect: {remedy[0].lower()}{remedy[1:]}"
        if finding.kind.name in _UNSURE:
            finding = replace(finding, remedy=f"{step} {finding.remedy}")
        elif suspects[0].weight >= Weight.FAULT:
            finding = replace(finding, remedy=f"{finding.remedy} {step}")
    return replace(finding, suspects=(*finding.suspects, *claims))


def _explained(owner: OwnerContext, anomaly: Anomaly) -> tuple[Claim, str]:
    """Its claim with what its error means, and its remedy."""
    reading = Reading(None, (), named=False)
    if anomaly.error:
        reading = read_error(owner.obj, anomaly.error, pod=anomaly.group, app=anomaly.app)
    claim = anomaly.claim
    # The families' advice is for a workload's code, and Ray's own processes meet the same errors for other reasons.
    of_ray = anomaly.layer is Layer.PROCESS and anomaly.weight < Weight.DECISIVE
    if of_ray and not (reading.family and reading.family.of_platform):
        return claim, anomaly.remedy
    for meaning in reading.claims():
        claim = claim.model_copy(update={"text": f"{claim.text.rstrip('.')}. {meaning.text}", "seen": False})
    raised = names_a_fault(anomaly.error) and not reports_a_loss(anomaly.error)
    return claim, anomaly.remedy or reading.remedy or "Fix what the error names." * raised


def _first(remedy: str, finding: Finding) -> str:
    """A job that will be retried needs no step yet."""
    needless = finding.severity == "info" or remedy in finding.remedy
    rest = finding.remedy.replace(finding.vague_step, "", 1).strip()
    return finding.remedy if needless else f"{remedy} {rest}".strip()
