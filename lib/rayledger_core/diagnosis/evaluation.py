"""One round of diagnoses: the shared causes first, and then each object that has changed or is due."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from rayledger_core.diagnosis import root_cause
from rayledger_core.diagnosis.cluster_wide import access, crds, failures, namespaces, nodes, operator, second_operator
from rayledger_core.diagnosis.cluster_wide.context import GlobalContext, top
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Findings
from rayledger_core.diagnosis.incident_tracker import Change, IncidentTracker, key_of
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.state import OWNER_KINDS, KubeObject, View
from rayledger_core.state.history import SHARED
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Policy

SharedRule = Callable[[GlobalContext], Findings]

# By the key of their one incident. Each returns at once when all is well, so they run in every round.
SHARED_RULES: dict[str, SharedRule] = {
    "OperatorDegraded//": operator.degraded,
    "SecondOperator//": second_operator.second_operator,
    "VersionSkew//": crds.outdated,
    "DashboardUnreachable//": access.heads_unreachable,
    f"{failures.KIND}//{failures.HISTORY}": failures.of_history,
}
_FAILED = f"{failures.KIND}//"
"""Before a shared rule's key, it is the key of the incident that says that the rule failed."""


@dataclass
class Evaluation:
    changes: list[Change] = field(default_factory=list)
    wakes: dict[str, datetime | None] = field(default_factory=dict)
    """When to put each key into `touched`. None cancels."""


def review(view: View, touched: set[str], now: datetime, policy: Policy, *, glance: bool = False) -> Evaluation:
    """The view must be complete, and is left as it is. `glance` says that it holds one look and no history."""
    round = _Round(view, now, policy, glance, dict(view.history.incidents.get(SHARED, {})))
    for key, rule in _shared_rules(view, touched, policy).items():
        round.review_shared(key, rule)
    # What is said of an object depends on which shared incidents are open, and on what they advise.
    if round.result.changes:
        touched = touched | {each.uid for each in view.objects.of_kind(*OWNER_KINDS)}
    # An incident can come from a checkpoint, or from the ledger, after its owner has gone.
    ownerless = {uid for uid in view.history.incidents if not view.objects.get(uid)}
    for uid in sorted((touched | ownerless) - {SHARED}):
        obj = view.objects.get(uid)
        if obj and obj.ref.kind in OWNER_KINDS and top(view, obj) is obj:
            round.review_owner(obj)
        elif uid in view.history.incidents:
            round.close_file(uid)
    return round.result


def _shared_rules(view: View, touched: set[str], policy: Policy) -> dict[str, SharedRule]:
    # A rule that has failed runs again like one whose incident is open.
    filed = {*view.history.incidents.get(SHARED, {})}
    filed = {key if key in SHARED_RULES else key.removeprefix(_FAILED) for key in filed}
    rules = dict(SHARED_RULES)
    for name in sorted({*namespaces.troubled(view, policy), *_details(filed, namespaces.KIND)}):
        rules[f"{namespaces.KIND}//{name}"] = partial(namespaces.lost, name=name)
    for name in sorted({*view.history.nodes, *_details(filed, nodes.KIND)}):
        key, clusters = f"{nodes.KIND}//{name}", filter(None, map(view.objects.get, view.history.nodes.get(name, ())))
        if key in filed or key in touched or any(top(view, cluster).uid in touched for cluster in clusters):
            rules[key] = partial(nodes.lost, name=name)
    # What another release opened, and no rule of this one looks for, would stay open for ever.
    return rules | dict.fromkeys(sorted(filed - rules.keys()), lambda _: iter(()))


def _details(keys: set[str], kind: str) -> Iterator[str]:
    return (key.removeprefix(f"{kind}//") for key in keys if key.startswith(f"{kind}//"))


@dataclass
class _Round:
    view: View
    now: datetime
    policy: Policy
    glance: bool
    shared: dict[str, Incident]
    result: Evaluation = field(default_factory=Evaluation)

    def review_shared(self, key: str, rule: SharedRule) -> None:
        timer, old = Timer(self.now, glance=self.glance), self.shared.get(key)
        fleet, filed = (
            GlobalContext(self.view, self.policy, timer),
            (self.shared.pop(each, None) for each in (key, _FAILED + key)),
        )
        docket = IncidentTracker(self.view, self.now, timer, {each.key: each for each in filed if each}, None)
        verdict = root_cause.gather([partial(rule, fleet)])
        _enter(docket, verdict)
        if verdict.errors:
            docket.enter(failures.of_rule(fleet, key, verdict.errors[0], self.now))
        if old and (verdict.unsure or verdict.errors):
            docket.keep(old)
        changes = docket.close(gone=bool(old and old.owner.kind == "Pod" and not self.view.history.flagged("operator")))
        # An incident that has not changed stays as it was stored.
        self.shared |= docket.after if changes else docket.before
        self._note(key, changes, timer)

    def review_owner(self, owner: KubeObject) -> None:
        timer, filed = Timer(self.now, glance=self.glance), self.view.history.incidents.get(owner.uid, {})
        standing = tuple(each for _, each in sorted(self.shared.items()) if not each.quiet_since)
        case = OwnerContext(self.view, owner, self.policy, timer, standing)
        try:
            verdict = root_cause.judge(case)
        except Exception as error:
            verdict = root_cause.Diagnosis(errors=[root_cause.describe(error)])
        docket = IncidentTracker(self.view, self.now, timer, filed, owner.ref, self.shared)
        _enter(docket, verdict)
        if verdict.errors:
            docket.enter(root_cause.failure(case, verdict.errors))
        for key, incident in filed.items():
            if _stands(case, verdict, key, incident):
                docket.keep(incident)
        successor = (self.shared | docket.after).get(verdict.explained_by)
        self._note(
            owner.uid,
            docket.close(gone=not (case.wanted or (case.ended and not owner.deleted_at)), successor=successor),
            timer,
        )

    def close_file(self, uid: str) -> None:
        timer, filed = Timer(self.now), self.view.history.incidents[uid]
        docket, owner = IncidentTracker(self.view, self.now, timer, filed, None), next(iter(filed.values())).owner
        if owner.namespace in self.view.lost_namespaces:
            successor = self.shared.get(f"{namespaces.KIND}//{owner.namespace}")
            self._note(uid, docket.supersede(successor) if successor else [], timer)
        elif self.view.objects.get(uid) or owner.kind not in self.view.unseen_in(owner.namespace):
            self._note(uid, docket.close(gone=True), timer)

    def _note(self, key: str, changes: list[Change], timer: Timer) -> None:
        self.result.changes += changes
        self.result.wakes[key] = timer.wake_at


def _enter(docket: IncidentTracker, verdict: root_cause.Diagnosis) -> None:
    """A finding that makes no valid incident is an error of its rule."""
    for finding in verdict.findings:
        try:
            docket.enter(finding)
        except Exception as error:
            verdict.errors.append(root_cause.describe(error))


def _stands(case: OwnerContext, verdict: root_cause.Diagnosis, key: str, incident: Incident) -> bool:
    """Whether an incident stays open although no rule finds it now. It is over only when something shows that."""
    if verdict.errors or key == verdict.explained_by:
        return True
    if incident.severity != "critical":
        return key in (key_of(each, case.owner.uid) for each in verdict.unsure)
    if verdict.explained_by or not case.wanted:
        return False
    site = case.active
    return bool(case.outage) or site is None or (site.serve is None and not site.history.apps)
