"""The rules about one Ray object."""

from collections.abc import Callable
from dataclasses import replace

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, seen
from rayledger_core.diagnosis.rules import (
    apps,
    cleanup,
    creation,
    dashboard,
    demand,
    disruptions,
    drift,
    heads,
    jobs,
    joining,
    memory,
    probes,
    replicas,
    routing,
    scheduling,
    starting,
    upgrades,
    validity,
)

Rule = Callable[[OwnerContext], Findings]


def per_site(rule: Callable[[ClusterContext], Findings]) -> Rule:
    def on_each(case: OwnerContext) -> Findings:
        for site in case.sites:
            for found in rule(site):
                yield _in_rollout(case, found) if isinstance(found, Finding) and not site.active else found

    return on_each


def _in_rollout(case: OwnerContext, finding: Finding) -> Finding:
    if finding.severity == "info" or not case.rolling_out:
        return finding
    old, new = (site.cluster for site in case.sites)
    held = seen(f"The rollout to {new.name} is held up. Traffic stays on {old.name}.", case.owner)
    return replace(finding, impact=(held, *finding.impact))


# Where several could explain an outage, the first one does.
RULES: tuple[Rule, ...] = (
    jobs.failed,
    jobs.ran_again,
    per_site(routing.serve_service_misses),
    heads.service_lost_its_cluster,
    per_site(heads.service_lost_its_head),
    per_site(heads.cluster_lost_its_head),
    upgrades.config_leaked,
    upgrades.store_shared,
    per_site(heads.gcs_store_fault),
    per_site(memory.killed_by_the_kernel),
    per_site(memory.killed_by_ray),
    per_site(disruptions.evicted_by_the_kubelet),
    per_site(disruptions.removed_while_busy),
    per_site(probes.kills_a_container),
    per_site(apps.missing),
    per_site(apps.deploy_loop),
    per_site(apps.failed),
    per_site(apps.rejected),
    per_site(starting.no_image),
    per_site(starting.no_configuration),
    per_site(starting.no_sandbox),
    per_site(starting.crashing),
    per_site(scheduling.unschedulable),
    creation.rejected,
    per_site(routing.head_service_misses),
    per_site(joining.cannot_join),
    per_site(demand.infeasible),
    per_site(demand.autoscaler_crashed),
    per_site(demand.autoscaler_idle),
    per_site(probes.holds_back_a_pod),
    per_site(probes.idle_worker),
    per_site(dashboard.unreachable),
    per_site(replicas.fight),
    drift.service_edit_ignored,
    per_site(drift.group_left_behind),
    per_site(drift.pods_run_an_old_template),
    upgrades.unasked,
    upgrades.stalled,
    validity.invalid,
    validity.unplannable,
    cleanup.stuck,
    jobs.mangled,
    jobs.submitter_stuck,
    jobs.cluster_kept,
)
