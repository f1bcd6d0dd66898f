"""Keeps a cluster's NetworkPolicies, so that none of its pods ever runs without one."""

from rayledger_core.builders.network_policies import network_policies
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels, names, network_policy
from rayledger_core.ray.network_policy import NetworkPolicySpec
from rayledger_core.state import RayCluster

KIND = "NetworkPolicy"


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    cluster, built = plan.owner, network_policies(desired.body, plan.policy)
    live = {obj.name: obj for obj in plan.objects.children(cluster, KIND) if not obj.deleted_at}
    needed = {names.of(body) for body in built}
    for body in built:
        policy = desired.child(plan, "network-policy", body)
        found = live.get(policy.ref.name)
        plan.create_or_update(policy)
        if not (found and plan.objects.is_made_for(found, cluster)):
            # A cluster starts whole, as it may be a gang. After that, groups do not hold each other up.
            group = body["metadata"]["labels"][labels.GROUP] if cluster.provisioned else None
            plan.hold_pods("WaitingForNetworkPolicy", f"pods are created once {policy.ref} exists", group)
    if built:
        # The pods of a removed group may take minutes to drain and stop.
        needed |= {network_policy.name(cluster.name, pod.group) for pod in plan.objects.pods(cluster)}
        _warn_if_prober_is_locked_out(plan, desired)
    if desired.current:
        unwanted = (obj for obj in live.values() if obj.owner_uid == cluster.uid and obj.name not in needed)
        plan.delete(unwanted, lane=f"unwanted/{KIND}", noun=KIND, because="the spec no longer asks for it")


def _warn_if_prober_is_locked_out(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    asked, port = NetworkPolicySpec.of(desired.spec), network_policy.dashboard_port(desired.spec)
    if asked is None or not asked.denies("ingress") or plan.policy.prober_peers:
        return
    rules = network_policy.opening(asked.rules(labels.HEAD_GROUP, "ingress"), port, on=desired.spec.head)
    if not any(network_policy.may_admit(rule, plan.owner.namespace, []) for rule in rules):
        message = (
            f"the head's NetworkPolicy does not admit rayledger to port {port}, because rayledger does not know where "
            "its own calls come from; set --prober-peers, or add a rule to networkPolicy.head.ingressRules"
        )
        plan.record_event("ProberNotAdmitted", message)
