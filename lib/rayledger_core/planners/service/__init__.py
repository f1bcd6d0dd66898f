"""The RayService planner."""

from rayledger_core.builders.metadata import origin_labels
from rayledger_core.planners import adoption, relabelling, status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import rollout, serve, status, suspension, traffic
from rayledger_core.planners.service.roles import Revision, Rollout, cast
from rayledger_core.planners.service.serve_record import Config
from rayledger_core.ray import labels
from rayledger_core.ray.validation import Problem


def plan(draft: PlanBuilder) -> None:
    service = draft.owner
    if adoption.unobserved(service):
        draft.edit_unsettled = any(Revision.recorded_on(each) is None for each in cast(draft.view, service).in_use)
    if paused := draft.paused_by():
        draft.report_pause(paused)
        status.write(draft, cast(draft.view, service))
    elif service.deleted_at:
        _tear_down(draft)
    elif labels.SERVICE_FINALIZER not in service.finalizers:
        draft.set_finalizer(labels.SERVICE_FINALIZER, present=True, because="its clusters must not outlive it")
        status_writer.write(draft, {}, status_writer.progress(draft))
    elif suspension.asked(service):
        suspension.plan(draft)
    else:
        _operate(draft, cast(draft.view, service))


def _operate(draft: PlanBuilder, roles: Rollout) -> None:
    service = draft.owner
    assert service.serve is not None or service.omitted
    unreadable = []
    if service.serve and service.serve.error:
        field, _, message = service.serve.error.partition(": ")
        unreadable.append(Problem(field, message, "invalid"))
    problems = draft.check_spec(unreadable)
    timed_out = status.timed_out(draft, roles)

    target = None
    if timed_out:
        roles = roles.abandon()
    elif not problems:
        roles, target = rollout.plan(draft, roles)
    # Only the cluster that the spec describes gets the spec's config. Any other keeps its own, and is still healed.
    config = Config(config_id=service.serve.config_id, apps=service.serve.apps) if service.serve else None
    for cluster in roles.in_use:
        serve.plan(draft, cluster, config if cluster is target else None)
        traffic.label_head(draft, cluster)
    for cluster in roles.in_use:
        relabelling.restore(draft, cluster, origin_labels(service.body))
    if not any(problem.field.startswith(("spec.serveService", "metadata")) or service.omitted for problem in problems):
        traffic.plan(draft, roles, config if target is roles.pending else None)
    rollout.mark_active(draft, roles)
    rollout.retire(draft, roles)
    status.write(draft, roles, invalid=bool(problems), timed_out=timed_out)


def _tear_down(draft: PlanBuilder) -> None:
    service = draft.owner
    if labels.SERVICE_FINALIZER not in service.finalizers:
        return
    clusters = draft.view.objects.children(service, "RayCluster")
    if clusters and "orphan" not in service.finalizers:
        draft.delete("teardown", "RayCluster", "the service is being deleted", clusters)
    else:
        draft.set_finalizer(labels.SERVICE_FINALIZER, present=False, because="it has no clusters left")
