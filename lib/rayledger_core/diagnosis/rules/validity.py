"""Objects that the operator cannot act on."""

from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnosis.kube_events import notices
from rayledger_core.diagnosis.text import brief, clock, kubectl, sentence, writer
from rayledger_core.state import KubeObject
from rayledger_proto.incidents import Claim

KIND = "InvalidSpec"


def invalid(case: OwnerContext) -> Findings:
    if not case.wanted or not (faults := _faults(case)):
        return
    edit = case.last_edit()
    edited = [seen(f"{writer(edit.manager)} edited it at {clock(edit.at)}.", edit, at=edit.at)] if edit else []
    harm = "What already runs is still looked after" if case.managed else "KubeRay also stops repairing what runs"
    yield Finding(
        kind=KIND,
        since=edit.at if edit else case.owner.created,
        summary=sentence(f"The spec is invalid: {brief(faults[0].text, 200)}"),
        impact=(
            inferred(
                f"This spec is not acted on. {harm if case.sites and case.sites[0].pods else 'Nothing is created'}."
            ),
        ),
        cause=(*edited, *faults[:3]),
        remedy="Correct that field, or revert the edit.",
        command=kubectl("edit", case.owner.ref),
        prevention="Run `rayledger check -f` on manifests before applying them.",
    )


def unplannable(case: OwnerContext) -> Findings:
    for owner in dict.fromkeys([case.owner, *case.clusters]) if case.managed else ():
        history = case.view.history.of(owner.uid)
        if failed := history.planner_failed:
            yield Finding(
                kind=KIND,
                detail="planner",
                since=failed.at,
                summary=sentence(f"rayledger cannot plan {owner.ref}: {brief(history.planner_error, 160)}"),
                impact=(inferred("It is left as it is, and is not repaired. No other object is affected."),),
                cause=(seen(f"The planner raised {brief(history.planner_error)}", failed, at=failed.at),),
                remedy="Revert the last edit, and report the error with the manifest: it is a fault in rayledger.",
                command=f"rayledger timeline {owner.ref} -n {owner.ref.namespace}",
                affected=(owner.ref,),
            )


def _faults(case: OwnerContext) -> list[Claim]:
    owner = case.owner
    # What rayledger does not support is no fault while KubeRay does the work.
    levels = ("invalid", "unsupported") if case.managed else ("invalid",)
    problems = [] if owner.omitted else [str(each) for each in owner.problems if each.level in levels]
    if owner.serve and owner.serve.error:
        problems.append(owner.serve.error)
    faults = [seen(problem, owner) for problem in dict.fromkeys(problems)]
    if faults or case.managed:
        return faults
    return [
        claim
        for each in dict.fromkeys([owner, *(site.cluster for site in case.sites)])
        for claim in _refused(case, each)
    ]


def _refused(case: OwnerContext, obj: KubeObject) -> list[Claim]:
    """KubeRay's own verdict, as long as nothing shows that the spec has changed since."""
    ready, edits = obj.condition("Ready"), case.view.history.of(obj.uid).edits
    if ready.get("reason") == "ValidationFailed":
        return [seen(brief(ready.get("message")), obj)]
    if obj.status.get("jobDeploymentStatus") == "ValidationFailed":
        return [seen(brief(obj.status.get("message")), obj)]
    if obj.ref.kind != "RayCluster" or (obj.status and not edits):
        return []
    found = notices(case.view, obj, "InvalidRayCluster", since=edits[-1].at if edits else None)
    return [seen(brief(each.message), each) for each in found[:1]]
