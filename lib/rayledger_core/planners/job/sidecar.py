"""A sidecar submitter that is to be restarted, on a Kubernetes that cannot restart one container of a pod."""

from rayledger_core.builders import submitter
from rayledger_core.planners.cluster.head import CREATE_LANE
from rayledger_core.planners.job.context import JobContext
from rayledger_core.ray.model.retries import SUBMITTER_RESTARTS, submitter_restarts

_REFUSAL = "restartPolicy: Forbidden"
"""What Kubernetes 1.28 to 1.33 say of such a pod. Other releases that lack the feature drop the fields."""


def do_without_restarts(ctx: JobContext) -> None:
    plan, cluster = ctx.plan, ctx.cluster
    if not (cluster and ctx.has_sidecar and submitter_restarts(ctx.manifest.body)):
        return
    asked = submitter.has_restart_rules(cluster.body)
    failure = plan.view.reconcile_state(cluster).failures.get(CREATE_LANE)
    refused = asked and ctx.head is None and failure is not None and _REFUSAL in failure.error
    dropped = ctx.head is not None and not any(each.restarts_alone for each in ctx.sidecars())
    if refused:
        plain = plan.build("without-submitter-restarts", using=cluster)
        if not plan.already_updated("sidecar", plain, cluster):
            plan.do(plain.update(cluster, lane="sidecar", because="the API server refuses its submitter's restart"))
    if refused or dropped:
        plan.record_event(
            "SubmitterRestartUnsupported",
            f"{SUBMITTER_RESTARTS} has no effect on this job's cluster, so it runs with a submitter that is not "
            "restarted. That needs Kubernetes 1.35, or 1.34 with the feature gate ContainerRestartRules, and a "
            "RayCluster CRD that keeps a container's restartPolicyRules.",
        )
