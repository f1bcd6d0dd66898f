"""After an attempt: freeing its cluster, stopping what still runs, and the deletion rules."""

from datetime import timedelta

from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import backoff, expiry
from rayledger_core.ray import labels, specs
from rayledger_core.ray.job_spec import POLICIES, DeletionRule
from rayledger_core.state.objects import parse_time
from rayledger_proto.actions import StopJob, Update
from rayledger_proto.base import Json
from rayledger_proto.jobs import ENDED

STOP_PATIENCE = timedelta(seconds=10)
_OF_THE_ATTEMPT = (
    *("jobId", "rayClusterName", "dashboardURL", "jobStatus", "reason", "message", "rayJobInfo", "rayClusterStatus"),
    "jobStatusCheckFailureStartTime",
)


def release(run: JobContext) -> Json:
    """The next attempt waits until the last one's pods are gone, so that two never run at once."""
    draft, because = run.draft, "the job is suspended" if run.state == "Suspending" else "the job is to be retried"
    submitters = [run.submitter] if run.submitter else []
    draft.delete("release/cluster", "RayCluster", because, run.own_clusters)
    draft.delete("release/submitter", "RayJobSubmitter", because, submitters)
    pods = draft.view.objects.orphaned_pods(run.job.ref.namespace, run.cluster_name)
    if run.own_clusters or submitters or (pods and not run.spec.selected_cluster):
        return {}
    return dict.fromkeys(_OF_THE_ATTEMPT) | {"jobDeploymentStatus": "Suspended" if run.state == "Suspending" else None}


def remove_strays(run: JobContext) -> None:
    """A create whose answer was lost can land after its attempt has been released."""
    because, owned = "it was made for an earlier attempt", run.job.uid
    clusters = [each for each in run.own_clusters if each.owner_uid == owned and each.name != run.cluster_name]
    if run.state in ("Suspended", "Initializing", "Waiting", "Running"):
        run.draft.delete("stray/cluster", "RayCluster", because, clusters)
    if run.stray_submitter:
        run.draft.delete("stray/submitter", "RayJobSubmitter", because, [run.stray_submitter])


def clean_up(run: JobContext) -> Json:
    state = run.answer.state if run.answer else None
    if run.submitter and not run.job_status and not state and not run.submitter_ended():
        run.draft.delete("submitter", "RayJobSubmitter", "it could still submit a job that is over", [run.submitter])
    if state and state.status not in ENDED:
        _stop(run, "the RayJob is over")
    if run.trusted:
        _apply_rules(run)
    return {"message": run.job.status.get("message")} | ({"jobStatus": state.status} if state else {})


def _stop(run: JobContext, because: str) -> None:
    draft, last = run.draft, run.draft.memory.ray_actions.get("stop")
    if run.cluster and run.head and (last is None or draft.due(last.at + backoff(last.count, 5, 300))):
        expires_at = draft.now + expiry(last)
        cluster, head = run.cluster.ref, run.head.ref
        draft.do(
            StopJob(lane="stop", because=because, cluster=cluster, head=head, job_id=run.job_id, expires_at=expires_at)
        )


def _rules(run: JobContext) -> list[DeletionRule]:
    rules = run.spec.rules_for(run.job.status)
    if run.draft.policy.delete_finished_jobs:
        return [rule if rule.field else rule._replace(policy="DeleteSelf") for rule in rules]
    return rules


def _apply_rules(run: JobContext) -> None:
    draft, rules = run.draft, _rules(run)
    if not rules and run.cluster in run.own_clusters:
        ending = f"{run.state}, with jobStatus {run.job_status or 'empty'}"
        why = (
            f"no deletion rule matches this ending ({ending})"
            if run.spec.rules
            else "shutdownAfterJobFinishes is not set"
        )
        message = f"{run.cluster_name} keeps running until this RayJob is deleted: {why}"
        draft.announce("ClusterKept", message, key=run.cluster_name, type="Warning" if run.spec.rules else "Normal")
    ended = parse_time(run.job.status.get("endTime")) or run.job.created
    due = [rule.policy for rule in rules if draft.due(ended + timedelta(seconds=rule.ttl))]
    policy = max(due, key=lambda name: POLICIES.index(name) if name in POLICIES else 0, default="DeleteNone")
    because = f"the job is {run.state}, and {policy} is due"
    if policy == "DeleteSelf":
        draft.delete("self", "", because, [run.job])
    elif policy == "DeleteCluster":
        draft.delete("cluster", "RayCluster", because, run.own_clusters)
    elif (
        policy == "DeleteWorkers" and run.cluster and not all(each.suspended for each in specs.groups(run.cluster.spec))
    ):
        recipe, _ = draft.recipe("without-workers", using=run.cluster)
        # An old CRD drops a group's `suspend`, and the update would then be made for ever.
        if draft.memory.settled.get("workers") != (recipe.digest, run.cluster.version):
            draft.do(Update(lane="workers", noun="RayCluster", because=because, target=run.cluster.ref, recipe=recipe))


def let_go(run: JobContext) -> None:
    """Ray is asked once to stop the job, and the finalizer goes whatever it answers."""
    draft, last = run.draft, run.draft.memory.ray_actions.get("stop")
    if labels.JOB_FINALIZER not in run.job.finalizers:
        return
    if run.job_id and run.job_status not in ENDED and run.head and run.head.ip and run.state == "Running":
        if last is None:
            _stop(run, "the RayJob is being deleted")
            return
        if last.outcome is None and not draft.due(last.at + STOP_PATIENCE):
            return
    draft.set_finalizer(labels.JOB_FINALIZER, present=False, because="its Ray job is over, or has been asked to stop")
