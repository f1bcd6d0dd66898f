"""Runs the rules on one Ray object, and decides which finding is the root cause of its outage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

from rayledger_core.diagnosis.context import CausalRole, Outage, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive
from rayledger_core.diagnosis.kinds import CRON_JOB_RULES, OWNER_RULES
from rayledger_core.diagnosis.provenance import credit_status, not_allowed
from rayledger_core.diagnosis.reasoning.deepening import deepened
from rayledger_core.diagnosis.release_causes import with_release
from rayledger_core.diagnosis.request_causes import explanation_of, follows_past_outage, is_part_of, merged
from rayledger_core.diagnosis.request_impact import SYMPTOMS
from rayledger_core.diagnosis.retried_jobs import with_retries_in_mind
from rayledger_core.diagnosis.rules.nodes import NODE_LOST, node_behind_outage
from rayledger_core.diagnosis.rules.regression import SERVE_REGRESSED, unexplained_outage
from rayledger_core.diagnosis.rules.rollbacks import RELEASE_ROLLED_BACK
from rayledger_core.diagnosis.rules.unexplained import unexplained_trouble
from rayledger_core.kube.text import brief, duration
from rayledger_core.masking import scrub
from rayledger_proto.incidents import CLAIM_FIELDS

RECENT_EDIT = timedelta(minutes=30)


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    """A cause comes before its effects."""
    inconclusive: list[Inconclusive] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Exceptions that rules raised. While there are any, no incident is resolved."""
    root_cause: str = ""
    """The key of the incident that explains the outage."""
    folded: dict[str, str] = field(default_factory=dict)
    """By the key of each symptom that was left out, the key of the finding that explains it."""


def run_rules(rules: Iterable[Callable[[], Findings]]) -> Diagnosis:
    diagnosis = Diagnosis()
    for rule in rules:
        try:
            for found in rule():
                if isinstance(found, Inconclusive):
                    diagnosis.inconclusive.append(found)
                else:
                    diagnosis.findings.append(found)
        except Exception as error:
            diagnosis.errors.append(describe_error(error))
    return diagnosis


def describe_error(error: Exception) -> str:
    return brief(scrub(f"{type(error).__name__}: {error}"))


def diagnose(owner: OwnerContext) -> Diagnosis:
    if owner.cron_job:
        return run_rules(partial(rule.check, owner) for rule in CRON_JOB_RULES)
    diagnosis = run_rules(partial(rule.check, owner) for rule in OWNER_RULES)
    diagnosis.findings = _without_symptoms(owner, diagnosis.findings)
    if owner.outage:
        _choose_root_cause(owner, owner.outage, diagnosis)
    _fold_request_findings(owner, diagnosis)
    _reason(owner, diagnosis)
    _fold_into_rollback(owner, diagnosis)
    diagnosis.findings = with_retries_in_mind(owner, diagnosis.findings)
    withheld = not_allowed(owner)
    diagnosis.findings = [_with_provenance(owner, each, withheld) for each in diagnosis.findings]
    return diagnosis


def _reason(owner: OwnerContext, diagnosis: Diagnosis) -> None:
    """Looks for trouble that no rule has found, and behind each symptom. An error here leaves the findings whole."""
    try:
        explained = diagnosis.root_cause or any(each.severity != "info" for each in diagnosis.findings)
        match None if explained else unexplained_trouble(owner):
            case Finding() as found:
                diagnosis.findings.append(found)
            case Inconclusive() as undecided:
                diagnosis.inconclusive.append(undecided)
        diagnosis.findings = [deepened(owner, each) for each in diagnosis.findings]
    except Exception as error:
        diagnosis.errors.append(describe_error(error))


def _with_provenance(owner: OwnerContext, finding: Finding, withheld: tuple[str, ...]) -> Finding:
    claims: dict[str, Any] = {name: credit_status(owner, getattr(finding, name)) for name in CLAIM_FIELDS}
    return replace(finding, not_allowed=(*finding.not_allowed, *withheld), **claims)


def _without_symptoms(owner: OwnerContext, findings: list[Finding]) -> list[Finding]:
    """Drops the kinds that another finding explains."""
    explained = {name for each in findings for name in each.kind.explains}
    dropped = {each.kind.name for each in findings if each.kind.name in explained and each.role != CausalRole.TRIGGER}
    if owner.outage:
        dropped |= {name for each in findings for name in each.kind.explains_in_outage}
    specific = {
        ref for each in findings if not each.kind.last_resort and each.severity != "info" for ref in each.affected
    }
    dropped |= {each.kind.name for each in findings if each.kind.last_resort and specific & {*each.affected}}
    return [each for each in findings if each.kind.name not in dropped]


def _choose_root_cause(owner: OwnerContext, outage: Outage, diagnosis: Diagnosis) -> None:
    """A lost node comes first, then the first trigger, then the first obstacle. The one chosen becomes critical."""
    triggers = [each for each in diagnosis.findings if each.role == CausalRole.TRIGGER]
    # With no cluster to serve from, whatever holds up the next one holds up the service.
    hindering = (CausalRole.OBSTACLE,) if owner.active else (CausalRole.OBSTACLE, CausalRole.UNRELATED)
    causes = (each for each in diagnosis.findings if each.severity != "info" and each.kind.name not in SYMPTOMS)
    obstacles = [each for each in causes if each.role in hindering]
    unrelated = [each for each in diagnosis.findings if each not in (*triggers, *obstacles)]
    if node := node_behind_outage(owner):
        diagnosis.root_cause = NODE_LOST.key(detail=node)
        diagnosis.findings = [*_caused_by(diagnosis.root_cause, obstacles), *unrelated]
    elif triggers:
        first, *others = triggers
        diagnosis.root_cause = first.kind.key(owner.obj.uid, first.detail)
        others = [each for each in others if each.kind.name not in first.kind.absorbs]
        effects = _caused_by(diagnosis.root_cause, [*others, *obstacles])
        diagnosis.findings = [_with_obstacles(_as_critical(owner, outage, first), obstacles), *effects, *unrelated]
    elif not obstacles and (critical := _open_critical_key(owner)):
        # Its cause has passed, but the service is not back yet.
        diagnosis.root_cause = critical
        diagnosis.findings = [
            replace(each, severity="critical") if each.kind.key(owner.obj.uid, each.detail) == critical else each
            for each in diagnosis.findings
        ]
    elif cause := obstacles[0] if obstacles else unexplained_outage(owner, outage):
        diagnosis.root_cause = cause.kind.key(owner.obj.uid, cause.detail)
        diagnosis.findings = [_as_critical(owner, outage, cause), *obstacles[1:], *unrelated]


def _fold_request_findings(owner: OwnerContext, diagnosis: Diagnosis) -> None:
    """One outage is one page, so failed requests are an incident of their own only if nothing else explains them."""
    symptoms = [each for each in diagnosis.findings if each.kind.name in SYMPTOMS]
    others = [each for each in diagnosis.findings if each.kind.name not in SYMPTOMS]
    of_outage, unexplained = diagnosis.root_cause, []
    for symptom in symptoms:
        key = symptom.kind.key(owner.obj.uid, symptom.detail)
        cause = explanation_of(owner, symptom, others)
        # One that explains the requests by itself must read the same whether or not a replica is up just now.
        is_root = cause is not None and cause.kind.key(owner.obj.uid, cause.detail) == of_outage
        if of_outage and not is_root and owner.outage and is_part_of(owner, owner.outage, symptom):
            diagnosis.folded[key] = of_outage
            continue
        if cause:
            others[others.index(cause)] = merged(cause, symptom)
            diagnosis.folded[key] = cause.kind.key(owner.obj.uid, cause.detail)
        elif key in owner.open_incidents or not follows_past_outage(owner, symptom):
            unexplained.append(symptom)
        else:
            continue
        if symptom.severity == "critical":
            diagnosis.root_cause = diagnosis.root_cause or diagnosis.folded.get(key, key)
    diagnosis.findings = [*others, *unexplained]
    if critical := next((each for each in others if each.severity == "critical"), None):
        diagnosis.root_cause = diagnosis.root_cause or critical.kind.key(owner.obj.uid, critical.detail)


def _fold_into_rollback(owner: OwnerContext, diagnosis: Diagnosis) -> None:
    release = with_release(owner, diagnosis.findings, diagnosis.root_cause)
    key = RELEASE_ROLLED_BACK.key(owner.obj.uid)
    diagnosis.findings = release.findings
    if diagnosis.root_cause in release.keys or (release.into and diagnosis.root_cause == key):
        diagnosis.root_cause = ""
    if release.into:
        diagnosis.folded = {each: key if into in release.keys else into for each, into in diagnosis.folded.items()}
        diagnosis.folded |= dict.fromkeys(release.keys, key)
        diagnosis.root_cause = diagnosis.root_cause or (key if release.into.severity == "critical" else "")


def _caused_by(key: str, findings: list[Finding]) -> list[Finding]:
    return [replace(each, follows=key) for each in findings]


def _open_critical_key(owner: OwnerContext) -> str:
    """Of an open critical incident that names a cause."""
    for key, each in sorted(owner.open_incidents.items()):
        if each.severity == "critical" and not each.quiet_since and each.kind not in (SERVE_REGRESSED.name, *SYMPTOMS):
            return key
    return ""


def _as_critical(owner: OwnerContext, outage: Outage, finding: Finding) -> Finding:
    if finding.severity == "critical" and finding.impact:
        # It spans more than this outage, and says so itself.
        return finding
    ruled_out = (*_ruled_out(owner, outage), *finding.ruled_out)
    return replace(finding, severity="critical", since=outage.since, impact=outage.impact, ruled_out=ruled_out)


def _with_obstacles(trigger: Finding, obstacles: list[Finding]) -> Finding:
    """Takes the remedy from what keeps the outage going, since what began it is already past."""
    if not (others := [each for each in obstacles if each.kind != trigger.kind]):
        return trigger
    stuck = tuple(
        each.cause[0].model_copy(update={"text": f"{each.kind.name}: {each.summary}", "output": ""}) for each in others
    )
    return replace(trigger, stuck=stuck, remedy=others[0].remedy, command=others[0].command)


def _ruled_out(owner: OwnerContext, outage: Outage) -> list[str]:
    found = []
    edit = next((each for each in owner.history.edits[::-1] if each.at <= outage.since), None)
    apps = owner.active.history.apps.values() if owner.active and not owner.timer.one_shot else ()
    if any(app.serving_since for app in apps) and (edit is None or outage.since - edit.at > RECENT_EDIT):
        last = f"none in the {duration(outage.since - edit.at)} before" if edit else "none recorded"
        found.append(f"a spec edit ({last})")
    if len(owner.clusters) == 1 and owner.active:
        found.append("a rollout")
    if owner.view.covers("Node"):
        found.append("node loss")
    return found
