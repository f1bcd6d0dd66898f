"""Runs the rules on one object, and settles which finding explains its outage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from rayledger_core.diagnosis import provenance
from rayledger_core.diagnosis.cluster_wide import nodes
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, Inconclusive, quoted
from rayledger_core.diagnosis.incident_tracker import key_of
from rayledger_core.diagnosis.outages import Outage
from rayledger_core.diagnosis.rules import RULES, regression
from rayledger_core.diagnosis.text import brief, duration
from rayledger_core.masking import scrub

EDIT_MATTERS = timedelta(minutes=30)
_WORTH_MISSING = ("Node", "Event", "EndpointSlice")


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    """Causes come before what follows from them."""
    unsure: list[Inconclusive] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Of rules that raised. Nothing is resolved on their silence."""
    explained_by: str = ""
    """The key of the incident that explains the outage."""


def gather(rules: Iterable[Callable[[], Findings]]) -> Diagnosis:
    verdict = Diagnosis()
    for rule in rules:
        try:
            for found in rule():
                if isinstance(found, Inconclusive):
                    verdict.unsure.append(found)
                else:
                    verdict.findings.append(found)
        except Exception as error:
            verdict.errors.append(describe(error))
    return verdict


def describe(error: Exception) -> str:
    return brief(scrub(f"{type(error).__name__}: {error}"))


def judge(case: OwnerContext) -> Diagnosis:
    verdict = gather(partial(rule, case) for rule in RULES)
    verdict.findings = _without_wrappers(case, verdict.findings)
    if case.outage:
        _explain(case, case.outage, verdict)
    verdict.findings = [provenance.credited(case, each) for each in verdict.findings]
    withheld = not_allowed(case)
    verdict.findings = [replace(each, not_allowed=(*each.not_allowed, *withheld)) for each in verdict.findings]
    return verdict


def not_allowed(case: OwnerContext) -> tuple[str, ...]:
    unseen = case.view.unseen_in(case.owner.ref.namespace)
    found = [f"{kind}s: {brief(unseen[kind], 120)}" for kind in _WORTH_MISSING if kind in unseen]
    # The last answer counts even if that head is gone, so that this does not come and go with every restart.
    failures = {probe.answer.failure for site in case.sites if (probe := case.view.probes.get(site.cluster.uid))}
    if "unauthorized" in failures:
        tried = case.policy.read_tokens or case.managed
        hint = "it refused ours" if tried else "rayledger runs without --read-tokens"
        found.append(f"Ray's API, which wants a token: {hint}. App states are the operator's.")
    if "proxy-forbidden" in failures:
        found.append("Ray's API: rayledger may not use pods/proxy. App states are the operator's.")
    return tuple(found)


def _without_wrappers(case: OwnerContext, findings: list[Finding]) -> list[Finding]:
    """Drops findings that only restate another."""
    kinds = {each.kind for each in findings}
    dropped = {"ServeAppFailed", "ServeAppsMissing"} if "UpgradeCrossTalk" in kinds and case.outage else set()
    if kinds & {"InvalidSpec", "ProbeFault", "ServeDeployLoop"}:
        dropped |= {
            each.kind for each in findings if each.kind == "ServeAppsMissing" and each.part != CausalRole.TRIGGER
        }
    if case.rolling_out:
        new = case.sites[-1].cluster.ref
        if any(new in each.affected and each.kind != "UpgradeStalled" and each.severity != "info" for each in findings):
            dropped.add("UpgradeStalled")
    return [each for each in findings if each.kind not in dropped]


def _explain(case: OwnerContext, outage: Outage, verdict: Diagnosis) -> None:
    triggers = [each for each in verdict.findings if each.part == CausalRole.TRIGGER]
    # With no cluster to serve from, whatever holds up the next one holds up the service.
    hindering = (CausalRole.OBSTACLE,) if case.active else (CausalRole.OBSTACLE, CausalRole.ASIDE)
    obstacles = [each for each in verdict.findings if each.part in hindering and each.severity != "info"]
    asides = [each for each in verdict.findings if each not in (*triggers, *obstacles)]
    if node := nodes.blamed(case):
        verdict.explained_by = f"{nodes.KIND}//{node}"
        verdict.findings = [*_following(obstacles, verdict.explained_by), *asides]
    elif triggers:
        first, *others = triggers
        verdict.explained_by = key_of(first, case.owner.uid)
        # Workers that were removed together with their head add nothing to its loss.
        others = [each for each in others if (first.kind, each.kind) != ("HeadStateLost", "UngracefulDisruption")]
        later = _following([*others, *obstacles], verdict.explained_by)
        verdict.findings = [_kept_down_by(obstacles, _critical(case, outage, first)), *later, *asides]
    elif not obstacles and (critical := _open_critical(case)):
        # Its cause has passed, but the service is not back yet.
        verdict.explained_by = critical
    elif cause := obstacles[0] if obstacles else regression.unexplained(case, outage):
        verdict.explained_by = key_of(cause, case.owner.uid)
        verdict.findings = [_critical(case, outage, cause), *obstacles[1:], *asides]


def _following(findings: list[Finding], key: str) -> list[Finding]:
    return [replace(each, follows=key) for each in findings]


def _open_critical(case: OwnerContext) -> str:
    filed = case.view.history.incidents.get(case.owner.uid, {})
    kept = (key for key, each in sorted(filed.items()) if each.severity == "critical" and not each.quiet_since)
    return next((key for key in kept if filed[key].kind != "ServeRegressed"), "")


def _critical(case: OwnerContext, outage: Outage, finding: Finding) -> Finding:
    ruled_out = (*_ruled_out(case, outage), *finding.ruled_out)
    return replace(finding, severity="critical", since=outage.since, impact=outage.impact, ruled_out=ruled_out)


def _kept_down_by(obstacles: list[Finding], finding: Finding) -> Finding:
    """What began the outage is history. The engineer needs whatever keeps it going."""
    if not (others := [each for each in obstacles if each.kind != finding.kind]):
        return finding
    stuck = tuple(
        each.cause[0].model_copy(update={"text": f"{each.kind}: {each.summary}", "output": ""}) for each in others
    )
    return replace(finding, stuck=stuck, remedy=others[0].remedy, command=others[0].command)


def _ruled_out(case: OwnerContext, outage: Outage) -> list[str]:
    found = []
    edit = next((each for each in case.history.edits[::-1] if each.at <= outage.since), None)
    records = case.active.history.apps.values() if case.active and not case.timer.glance else ()
    if any(app.serving_since for app in records) and (edit is None or outage.since - edit.at > EDIT_MATTERS):
        last = f"none in the {duration(outage.since - edit.at)} before" if edit else "none recorded"
        found.append(f"a spec edit ({last})")
    if len(case.sites) == 1 and case.active:
        found.append("a rollout")
    if case.view.covers("Node"):
        found.append("node loss")
    return found


def failure(case: OwnerContext, errors: list[str]) -> Finding:
    """Silence would look like health."""
    return Finding(
        kind="InvalidSpec",
        detail="diagnosis",
        since=case.owner.created,
        summary="rayledger cannot fully diagnose this object.",
        cause=(quoted("A rule raised", errors[0], case.owner),),
        remedy="Report the error with the manifest: it is a fault in rayledger. Other objects are unaffected.",
    )
