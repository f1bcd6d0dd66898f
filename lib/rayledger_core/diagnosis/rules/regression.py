"""An outage that no rule explains. `root_cause` asks for this finding when it has no other."""

from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, Outage, OwnerContext
from rayledger_core.diagnosis.findings import Finding, IncidentKind
from rayledger_core.diagnosis.termination_impact import caused_outage
from rayledger_core.diagnosis.termination_text import termination_claims, why_no_log
from rayledger_core.diagnosis.text import name_apps, timeline_command
from rayledger_core.kube.text import sentence
from rayledger_proto.incidents import Claim

SERVE_REGRESSED = IncidentKind("ServeRegressed")


CAUSE_WAIT_SECONDS = 15
REDEPLOY_SECONDS = 1800


def unexplained_outage(owner: OwnerContext, outage: Outage) -> Finding | None:
    cluster = owner.active
    if not owner.timer.observed_for(outage.since, CAUSE_WAIT_SECONDS):
        return None
    if outage.requested and not owner.timer.passed(outage.since, REDEPLOY_SECONDS):
        return None
    # All that is known is an old answer.
    if outage.apps and cluster and cluster.head_up_since and cluster.serve is None:
        return None
    ends = [each for each in cluster.history.terminations if caused_outage(cluster, each)] if cluster else []
    what = f"{name_apps(outage.apps)} stopped serving" if outage.apps else "the serve Service has no ready endpoint"
    return Finding(
        kind=SERVE_REGRESSED,
        role=CausalRole.TRIGGER,
        since=outage.since,
        summary=sentence(f"{what}: cause unknown"),
        cause=(
            *(termination_claims(cluster, ends[0]) if cluster and ends else ()),
            *_rays_explanation(cluster, outage),
        ),
        unknown=("The cause. No known kind of failure fits, so the suspects are only what was abnormal.",),
        not_allowed=why_no_log(owner.policy, None) if ends else (),
        remedy="Read what happened just before it, and then the Serve logs in the pods, under /tmp/ray.",
        command=timeline_command(owner.ref, "--since 30m"),
        affected=tuple(each.pod for each in ends),
    )


def _rays_explanation(cluster: ClusterContext | None, outage: Outage) -> tuple[Claim, ...]:
    if cluster is None or cluster.serve is None:
        return ()
    listed = [(name, cluster.serve.apps[name]) for name in outage.apps if name in cluster.serve.apps][:3]
    return tuple(
        quoted(f'Ray reports app "{name}" as {app.status}', app.message, cluster.probe)
        if app.message.strip()
        else seen(f'Ray reports app "{name}" as {app.status}.', cluster.probe)
        for name, app in listed
    )
