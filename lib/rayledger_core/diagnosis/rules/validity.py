"""Objects that the operator cannot act on."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.text import kubectl, name_writer, timeline_command
from rayledger_core.kube.text import brief, clock, sentence
from rayledger_core.state import RayCluster, RayJob, RayObject, scheduling
from rayledger_proto.incidents import Claim

INVALID_SPEC = IncidentKind(
    "InvalidSpec", explains=("ServeAppsMissing",), may_quote_logs=False, ends_with_its_signs=True, for_cron_jobs=True
)


@INVALID_SPEC.owner_rule(priority=390)
def invalid_spec(owner: OwnerContext) -> Findings:
    if not owner.wanted or not (faults := _faults(owner)):
        return
    edit = owner.last_edit()
    edited = [seen(f"{name_writer(edit.manager)} edited it at {clock(edit.at)}.", edit, at=edit.at)] if edit else []
    running = owner.clusters and owner.clusters[0].pods
    harm = "What already runs is still looked after" if owner.managed else "KubeRay also stops repairing what runs"
    yield Finding(
        kind=INVALID_SPEC,
        since=edit.at if edit else owner.obj.created,
        summary=sentence(f"The spec is invalid: {brief(faults[0].text, 200)}"),
        impact=(inferred(f"This spec is not acted on. {harm if running else 'Nothing is created'}."),),
        cause=(*edited, *faults[:3]),
        remedy="Correct that field, or revert the edit.",
        command=kubectl("edit", owner.ref),
        prevention="Run `rayledger check -f` on manifests before applying them.",
    )


@INVALID_SPEC.owner_rule(priority=400)
def planner_failed(owner: OwnerContext) -> Findings:
    for obj in dict.fromkeys([owner.obj, *owner.all_clusters]) if owner.managed else ():
        history = owner.view.history.of(obj.uid)
        if failed := history.planner_failed:
            yield Finding(
                kind=INVALID_SPEC,
                detail="planner",
                since=failed.at,
                summary=sentence(f"rayledger cannot plan {obj.ref}: {brief(history.planner_error, 160)}"),
                impact=(inferred("It is left as it is, and is not repaired. No other object is affected."),),
                cause=(seen(f"The planner raised {brief(history.planner_error)}", failed, at=failed.at),),
                remedy="Revert the last edit, and report the error with the manifest: it is a fault in rayledger.",
                command=timeline_command(obj.ref),
                affected=(obj.ref,),
            )


def _faults(owner: OwnerContext) -> list[Claim]:
    obj = owner.obj
    # What rayledger does not support is no fault while KubeRay does the work.
    levels = ("invalid", "unsupported") if owner.managed else ("invalid",)
    problems = [] if obj.omitted else [str(each) for each in obj.problems if each.level in levels]
    for each in (obj, *owner.all_clusters) if owner.managed else ():
        problems += map(str, scheduling.refusals(owner.view, each, owner.policy))
    if obj.serve and obj.serve.error:
        problems.append(obj.serve.error)
    faults = [seen(problem, obj) for problem in dict.fromkeys(problems)]
    if faults or owner.managed:
        return faults
    return [
        claim
        for each in dict.fromkeys([obj, *(cluster.obj for cluster in owner.clusters)])
        for claim in _refused(owner, each)
    ]


def _refused(owner: OwnerContext, obj: RayObject) -> list[Claim]:
    """KubeRay's own validation error, as long as nothing shows that the spec has changed since."""
    ready, edits = obj.condition("Ready"), owner.view.history.of(obj.uid).edits
    if ready.reason == "ValidationFailed":
        return [seen(brief(ready.message), obj)]
    if isinstance(obj, RayJob) and obj.status.deployment_status == "ValidationFailed":
        return [seen(brief(obj.status.message), obj)]
    if not isinstance(obj, RayCluster) or (obj.status and not edits):
        return []
    found = events_about(owner.view, obj, "InvalidRayCluster", since=edits[-1].at if edits else None)
    return [seen(brief(each.message), each) for each in found[:1]]
