"""The table of incident kinds. Each is declared beside its rules, and has a section in the runbook."""

from rayledger_core.diagnosis.findings import GlobalRule, IncidentKind, OwnerRule
from rayledger_core.diagnosis.rules import (
    apps,
    cleanup,
    creation,
    dashboard,
    demand,
    diagnosis_failures,
    disruptions,
    drift,
    heads,
    jobs,
    joining,
    memory,
    namespaces,
    nodes,
    operator,
    probes,
    regression,
    replicas,
    routing,
    scheduling,
    second_operator,
    starting,
    upgrades,
    validity,
    version_skew,
)
from rayledger_proto.incidents import Incident

INCIDENT_KINDS: dict[str, IncidentKind] = {
    kind.name: kind
    for kind in (
        apps.SERVE_APPS_MISSING,
        apps.SERVE_DEPLOY_LOOP,
        apps.SERVE_APP_FAILED,
        cleanup.CLEANUP_STUCK,
        creation.CREATE_REJECTED,
        dashboard.DASHBOARD_UNREACHABLE,
        demand.INFEASIBLE_DEMAND,
        demand.AUTOSCALER_STALLED,
        diagnosis_failures.DIAGNOSIS_FAILED,
        disruptions.POD_EVICTED,
        disruptions.UNGRACEFUL_DISRUPTION,
        drift.SPEC_NOT_APPLIED,
        heads.HEAD_STATE_LOST,
        heads.GCS_STORE_FAULT,
        jobs.JOB_FAILED,
        jobs.SUBMITTER_MISREAD,
        jobs.ENTRYPOINT_MANGLED,
        joining.WORKER_CANNOT_JOIN,
        memory.OUT_OF_MEMORY,
        namespaces.NAMESPACE_LOST,
        nodes.NODE_LOST,
        operator.OPERATOR_DEGRADED,
        probes.PROBE_FAULT,
        probes.IDLE_WORKER_NOT_READY,
        regression.SERVE_REGRESSED,
        replicas.REPLICAS_FIGHT,
        routing.SERVICE_MISROUTED,
        scheduling.POD_UNSCHEDULABLE,
        second_operator.SECOND_OPERATOR,
        starting.POD_CANNOT_START,
        upgrades.UPGRADE_STALLED,
        upgrades.UPGRADE_CROSS_TALK,
        validity.INVALID_SPEC,
        version_skew.VERSION_SKEW,
    )
}
OWNER_RULES: list[OwnerRule] = sorted(
    (rule for kind in INCIDENT_KINDS.values() for rule in kind.owner_rules), key=lambda rule: rule.priority
)
GLOBAL_RULES: list[GlobalRule] = sorted(
    (rule for kind in INCIDENT_KINDS.values() for rule in kind.global_rules), key=lambda rule: rule.priority
)


def kind_of(incident: Incident) -> IncidentKind:
    """A ledger may hold a kind of another release. That gets the defaults, which reveal the least."""
    return INCIDENT_KINDS.get(incident.kind) or IncidentKind(incident.kind)
