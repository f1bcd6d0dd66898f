"""One of the namespaces that rayledger was given is gone, cannot be seen, or cannot be managed."""

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.findings import Audience, Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.kube.text import brief, counted, sentence
from rayledger_core.state import RayObject, View
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy, Unmanaged

NAMESPACE_LOST = IncidentKind(
    "NamespaceLost", public_summary="rayledger cannot watch or manage the namespace.", audience=Audience.NAMESPACES
)


LEASE_WAIT_SECONDS = 30
"""Seconds to wait for a Lease that was not refused."""


def _troubled(view: View, policy: Policy) -> set[str]:
    watched = view.snapshot.namespaces if view.snapshot else ()
    deleted = (name for name in watched if _is_deleted(view, name))
    return {*view.lost_namespaces, *deleted, *(each.namespace for each in policy.unmanaged)}


def _namespaces_to_check(view: View, policy: Policy, _dirty: set[str]) -> set[str]:
    return _troubled(view, policy)


@NAMESPACE_LOST.global_rule_for_each(_namespaces_to_check, priority=60)
def namespace_lost(context: GlobalContext, name: str) -> Findings:
    view, managing = context.view, context.policy.mode == "manage"
    if name not in _troubled(view, context.policy):
        return
    lease = next((each for each in context.policy.unmanaged if each.namespace == name), None)
    deleted = _is_deleted(view, name) or bool(lease and lease.reason == "deleted")
    unseen, namespace = view.lost_namespaces.get(name), view.objects.named("Namespace", "", name)
    refused = deleted or unseen or (lease and lease.reason == "forbidden")
    if lease and not refused and not context.timer.passed(lease.at, LEASE_WAIT_SECONDS):
        yield Inconclusive(NAMESPACE_LOST, name)
        return
    owners = [each for each in context.all_owners() if each.ref.namespace == name]
    gone = "is being deleted" if namespace else "does not exist"
    state = gone if deleted else "cannot be seen" if unseen else "is not being managed"
    cause = [seen(f"Namespace {name} {gone}.", namespace)] if deleted else []
    cause += [seen(sentence(f"The watcher cannot read it: {brief(unseen, 240)}"))] if unseen else []
    cause += [seen(sentence(f"rayledger does not hold its Lease: {brief(lease.message, 240)}"))] if lease else []
    times = (namespace.deleted_at if namespace else None, lease.at if lease else None)
    yield Finding(
        kind=NAMESPACE_LOST,
        detail=name,
        owner=Ref(kind="Namespace", name=name),
        severity="critical" if managing and not deleted and not (lease and lease.reason == "taken") else "warning",
        since=min(filter(None, times), default=view.complete_since),
        summary=f"Namespace {name} {state}. rayledger carries on in the others.",
        impact=_impact(name, owners, blind=bool(unseen), managing=managing, leaseless=bool(lease)),
        cause=tuple(cause),
        unknown=("Whether the namespace was deleted, or only rayledger's Role in it.",)
        if refused and not deleted and not view.covers("Namespace")
        else (),
        remedy=_remedy(lease, deleted=deleted, refused=bool(refused)),
        command=f"kubectl get namespace {name}" if refused else f"kubectl -n {name} get lease rayledger-leader -o yaml",
        affected=tuple(each.ref for each in owners),
    )


def _is_deleted(view: View, name: str) -> bool:
    namespace = view.objects.named("Namespace", "", name)
    return bool(namespace.deleted_at) if namespace else view.covers("Namespace")


def _impact(name: str, owners: list[RayObject], *, blind: bool, managing: bool, leaseless: bool) -> tuple[Claim, ...]:
    impact = [seen(f"Nothing in {name} is recorded or diagnosed.")] if blind else []
    if managing:
        impact.append(seen(f"rayledger scales, heals and deploys nothing in {name}."))
    if leaseless and (held := [each for each in owners if each.deleted_at]):
        impact.append(seen(f"It does not take the finalizers off {counted(len(held), 'Ray object')} there.", *held[:3]))
    return tuple(impact) or (seen(f"Whatever ran in {name} goes with it."),)


def _remedy(lease: Unmanaged | None, *, deleted: bool, refused: bool) -> str:
    if deleted:
        return "If that was meant, leave the namespace out of -n. Otherwise create it again, with rayledger's Role."
    if refused:
        return "Restore rayledger's Role and RoleBinding there, or leave the namespace out of -n."
    if lease and lease.reason == "taken":
        return "Stop the other operator, or leave the namespace out of -n."
    return "Find out why the API server does not accept the Lease. An admission webhook may be at fault."
