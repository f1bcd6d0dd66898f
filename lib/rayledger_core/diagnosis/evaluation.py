"""One evaluation of the rules: the global rules first, and then those of each Ray object that is dirty or due."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from rayledger_core.diagnosis.context import OwnerContext, top_owner
from rayledger_core.diagnosis.cron_runs import failure_among, later_run, with_earlier_failures
from rayledger_core.diagnosis.findings import Findings, GlobalCheck, GlobalRule
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.incident_tracker import MAX_AFFECTED, IncidentChange, IncidentTracker
from rayledger_core.diagnosis.kinds import GLOBAL_RULES, kind_of
from rayledger_core.diagnosis.outages import with_outage
from rayledger_core.diagnosis.recovery import doubt_about, doubt_about_node, has_gone
from rayledger_core.diagnosis.request_impact import SYMPTOMS, with_requests
from rayledger_core.diagnosis.root_cause import Diagnosis, describe_error, diagnose, run_rules
from rayledger_core.diagnosis.rules.diagnosis_failures import DIAGNOSIS_FAILED, global_rule_failed, owner_rule_failed
from rayledger_core.diagnosis.rules.namespaces import NAMESPACE_LOST
from rayledger_core.diagnosis.rules.rollbacks import RELEASE_ROLLED_BACK
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.state import KubeObject, RayObject, View
from rayledger_core.state.history import SHARED
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Policy

_FAILURE_PREFIX = DIAGNOSIS_FAILED.key()
"""When a global rule raises, the incident that says so has this before the rule's own key."""


@dataclass
class Evaluation:
    changes: list[IncidentChange] = field(default_factory=list)
    wakes: dict[str, datetime | None] = field(default_factory=dict)
    """When to evaluate each key again, by passing it in `dirty`. None cancels an earlier request."""


def evaluate(view: View, dirty: set[str], now: datetime, policy: Policy, *, one_shot: bool = False) -> Evaluation:
    """The view must be complete, and is not changed. `one_shot` says that it holds one listing and no history."""
    evaluator = _Evaluator(view, now, policy, one_shot, dict(view.history.incidents.get(SHARED, {})))
    for key, check in _global_checks(view, dirty, policy).items():
        evaluator.evaluate_global(key, check)
    # An object's incidents depend on which shared incidents are open, and on what they advise.
    if evaluator.result.changes:
        dirty = dirty | {each.uid for each in view.objects.ray_objects()}
    # An incident can come from a checkpoint, or from the ledger, after its owner has gone.
    ownerless = {uid for uid in view.history.incidents if not view.objects.get(uid)}
    for uid in with_earlier_failures(view, (dirty | ownerless) - {SHARED}):
        obj = view.objects.get(uid, RayObject)
        if obj and top_owner(view, obj) is obj:
            evaluator.evaluate_owner(obj)
        elif uid in view.history.incidents:
            evaluator.resolve_ownerless(uid)
    return evaluator.result


def _global_checks(view: View, dirty: set[str], policy: Policy) -> dict[str, GlobalCheck]:
    """The global rules to run now, each under the key of the one incident that it can open."""
    due = [(rule, {*rule.details(view, policy, dirty)}) for rule in GLOBAL_RULES]
    due_keys = {rule.kind.key(detail=detail) for rule, details in due for detail in details}
    # A rule that raised runs again, just like one whose incident is open.
    open_keys = {
        key if key in due_keys else key.removeprefix(_FAILURE_PREFIX) for key in view.history.incidents.get(SHARED, {})
    }
    checks: dict[str, GlobalCheck] = {}
    for rule, details in due:
        prefix = rule.kind.key()
        if rule.rechecks_open:
            details.update(key.removeprefix(prefix) for key in open_keys if key.startswith(prefix))
        checks |= {prefix + detail: partial(_check_detail, rule, detail) for detail in sorted(details)}
    # An incident that another release opened, and that no rule of this one looks for, must still be resolved.
    return checks | dict.fromkeys(sorted(open_keys - checks.keys()), lambda _: iter(()))


def _check_detail(rule: GlobalRule, detail: str, context: GlobalContext) -> Findings:
    return rule.check(context, detail)


@dataclass
class _Evaluator:
    view: View
    now: datetime
    policy: Policy
    one_shot: bool
    shared: dict[str, Incident]
    """The open shared incidents, by key, as far as this evaluation has brought them."""
    result: Evaluation = field(default_factory=Evaluation)

    def evaluate_global(self, key: str, check: GlobalCheck) -> None:
        timer, old = Timer(self.now, one_shot=self.one_shot), self.shared.get(key)
        context = GlobalContext(self.view, self.policy, timer)
        before = {each: self.shared.pop(each) for each in (key, _FAILURE_PREFIX + key) if each in self.shared}
        tracker = IncidentTracker(self.view, self.now, timer, before, None, doubt=partial(doubt_about_node, context))
        diagnosis = run_rules([partial(check, context)])
        _record(tracker, diagnosis)
        if diagnosis.errors:
            tracker.record(global_rule_failed(context, key, diagnosis.errors[0], self.now))
        if old and (diagnosis.inconclusive or diagnosis.errors):
            tracker.keep(old)
        operator_gone = bool(old and old.owner.kind == "Pod" and not self.view.history.flagged("operator"))
        changes = tracker.finish(owner_gone=operator_gone)
        # An incident that has not changed stays as it was stored.
        self.shared |= tracker.after if changes else tracker.before
        self._add(key, changes, timer)

    def evaluate_owner(self, obj: RayObject) -> None:
        timer = Timer(self.now, one_shot=self.one_shot)
        shared = tuple(each for _, each in sorted(self.shared.items()) if not each.quiet_since)
        blocker = None if self.policy.mode == "manage" else next((each for each in shared if _blocks(each, obj)), None)
        owner = OwnerContext(self.view, obj, self.policy, timer, shared, blocker)
        try:
            diagnosis = diagnose(with_outage(owner))
        except Exception as error:
            diagnosis = Diagnosis(errors=[describe_error(error)])
        tracker = IncidentTracker(self.view, self.now, timer, owner.open_incidents, obj.ref, self.shared)
        later = later_run(owner) if owner.open_incidents else None
        if later and later.failed and (successor := failure_among(self._open_incidents(later.job.uid))):
            tracker.shared = self.shared | {successor.key: successor}
            diagnosis.folded |= dict.fromkeys(owner.open_incidents, successor.key)
        if not diagnosis.errors:
            tracker.doubt = partial(doubt_about, owner, diagnosis.findings)
            cut = any(each.cuts_route for each in diagnosis.findings)
            tracker.with_requests = partial(with_requests, owner, route_is_cut=cut)
        _record(tracker, diagnosis)
        if diagnosis.errors:
            tracker.record(owner_rule_failed(owner, diagnosis.errors[0]))
        for incident in owner.open_incidents.values():
            if _stays_open(owner, diagnosis, incident):
                tracker.keep(incident)
        changes = tracker.finish(owner_gone=has_gone(owner), root_cause=diagnosis.root_cause, folded=diagnosis.folded)
        self._add(obj.uid, changes, timer)

    def resolve_ownerless(self, uid: str) -> None:
        """For incidents whose owner is gone or no longer top-level. They stay if the owner is only out of sight."""
        timer, incidents = Timer(self.now), self.view.history.incidents[uid]
        tracker, owner = (
            IncidentTracker(self.view, self.now, timer, incidents, None),
            next(iter(incidents.values())).owner,
        )
        if owner.namespace in self.view.lost_namespaces:
            successor = self.shared.get(NAMESPACE_LOST.key(detail=owner.namespace))
            self._add(uid, tracker.supersede_all(successor) if successor else [], timer)
        elif self.view.objects.get(uid) or owner.kind not in self.view.unseen_in(owner.namespace):
            self._add(uid, tracker.finish(owner_gone=True), timer)

    def _open_incidents(self, uid: str) -> list[Incident]:
        """Of one owner, as far as this evaluation has brought them."""
        changed = {each.key: each for _, each in self.result.changes if each.owner.uid == uid}
        return [each for each in (self.view.history.incidents.get(uid, {}) | changed).values() if each.state == "open"]

    def _add(self, key: str, changes: list[IncidentChange], timer: Timer) -> None:
        self.result.changes += changes
        self.result.wakes[key] = timer.wake_at


def _blocks(incident: Incident, obj: KubeObject) -> bool:
    return kind_of(incident).blocks_operator(incident) and (
        obj.ref in incident.affected or len(incident.affected) == MAX_AFFECTED
    )


def _record(tracker: IncidentTracker, diagnosis: Diagnosis) -> None:
    """A finding that makes no valid incident counts as an error of its rule."""
    for finding in diagnosis.findings:
        try:
            tracker.record(finding)
        except Exception as error:
            diagnosis.errors.append(describe_error(error))


def _stays_open(owner: OwnerContext, diagnosis: Diagnosis, incident: Incident) -> bool:
    """Whether an incident stays open even if no rule finds it now. It is resolved only on evidence that it is over."""
    if diagnosis.errors or incident.key == diagnosis.root_cause:
        return True
    if diagnosis.folded.get(incident.key) == RELEASE_ROLLED_BACK.key(owner.obj.uid):
        return False
    undecided = incident.key in (each.kind.key(owner.obj.uid, each.detail) for each in diagnosis.inconclusive)
    if incident.severity != "critical":
        return undecided
    if diagnosis.root_cause or not owner.wanted:
        return False
    if undecided and incident.kind in SYMPTOMS:
        return True
    cluster = owner.active
    return bool(owner.outage) or cluster is None or (cluster.serve is None and not cluster.history.apps)
