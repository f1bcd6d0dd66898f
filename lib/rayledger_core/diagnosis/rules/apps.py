"""Serve applications that fail, go missing or never finish building."""

import re

from rayledger_core.diagnosis import serve_recovery, termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import (
    CausalRole,
    Evidence,
    Finding,
    Findings,
    Inconclusive,
    inferred,
    quoted,
    seen,
)
from rayledger_core.diagnosis.kube_events import KubeEvent, notices
from rayledger_core.diagnosis.text import apps, brief, clock, error_line, gist, kubectl, sentence, writer
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.probes import ServeApp

FIRST_CONFIG_COMES = 45
UNHEALTHY_PASSES = 10
REBUILDS = 2
# The status code alone says nothing: Ray answers 400 to any exception in Serve's controller.
_REFUSAL = re.compile(r"\d validation error|\bValidationError\b")


def missing(site: ClusterContext) -> Findings:
    if not site.case.is_service or termination_impact.lost_state(site):
        return
    if site.serve is None:
        yield Inconclusive("ServeAppsMissing")
        return
    records = site.history.apps
    gone = [
        name
        for name in site.apps
        if name in records and records[name].vanished and records[name].status != "DEPLOY_FAILED"
    ]
    if gone and site.active:
        yield _vanished(site, gone)
    elif serve_recovery.absent(site) and not (site.case.blocker or _rejection(site)):
        yield from _never_sent(site)


def _vanished(site: ClusterContext, names: list[str]) -> Finding:
    marks = [mark for name in names if (mark := site.history.apps[name].down)]
    since, outlook = min(mark.at for mark in marks), serve_recovery.outlook(site)
    return Finding(
        kind="ServeAppsMissing",
        part=CausalRole.TRIGGER,
        since=since,
        summary=f"Ray dropped {apps(names)}, which the spec still asks for.",
        cause=(
            seen(f"Ray stopped running {apps(names)} at {clock(since)}, unasked by the spec.", *marks, at=since),
            inferred("Someone sent Ray another config, or deleted apps through its API."),
        ),
        stuck=outlook.stuck,
        progress=outlook.progress,
        ruled_out=("a restart of the head",),
        unknown=("Who called Ray's API.",),
        remedy=outlook.remedy,
        command=outlook.command,
        prevention="Change apps only through the RayService, and keep others off the dashboard's port.",
        affected=(site.cluster.ref,),
    )


def _never_sent(site: ClusterContext) -> Findings:
    edit, up = site.case.last_edit("serve"), site.head_up_since
    if up is None:
        return
    since = max(up, edit.at) if edit else up
    # A head that runs some apps has had its first config, so only an edit can still be on its way.
    expected_from = (edit.at if edit else None) if site.serve and site.serve.apps else since
    if expected_from and not site.timer.passed(expected_from, FIRST_CONFIG_COMES):
        return
    names, outlook, failure = serve_recovery.absent(site), serve_recovery.outlook(site), _failed_submission(site)
    cause = [seen(f"Head {site.head and site.head.name} is ready, and Ray does not run {apps(names)}.", site.probe)]
    if failure:
        cause.append(quoted("The operator's attempt to send the config failed", failure.whole, failure, pick=brief))
    yield Finding(
        kind="ServeAppsMissing",
        part=site.part_of(names),
        since=since,
        summary=f"Ray answers, but does not have {apps(names)}.",
        impact=(seen(sentence(f"Nothing serves {apps(names)} on {site.cluster.name}"), site.probe),),
        cause=tuple(cause),
        stuck=outlook.stuck,
        effects=termination_text.unready([pod for pod in site.workers if not pod.ready], "for want of a Serve replica"),
        unknown=() if failure else ("Whether the operator can reach the dashboard. Its log says.",),
        remedy=outlook.remedy,
        command=outlook.command,
        prevention="Let the operator reach the head's dashboard port, through any NetworkPolicy.",
        affected=(site.cluster.ref,),
    )


def deploy_loop(site: ClusterContext) -> Findings:
    looping = {name: app for name, app in sorted(site.history.apps.items()) if app.rebuilds >= REBUILDS}
    if not looping:
        return
    since = min(app.changed.at for app in looping.values())
    # Someone who edits the config during a build expects it to start again.
    edits = sum("serve" in edit.parts and edit.at > since for edit in site.case.history.edits)
    if (count := max(app.rebuilds for app in looping.values()) - edits) < REBUILDS:
        return
    yield Finding(
        kind="ServeDeployLoop",
        part=site.part_of(looping),
        since=since,
        summary=f"The build of {apps(looping)} has restarted at least {count} times: its config keeps being sent.",
        impact=(seen(sentence(f"{apps(looping)}: DEPLOYING since {clock(since)}, with nothing built"), site.probe),),
        cause=(
            seen(
                f"Ray was sent a config at least {count} more times during the build, with no spec edit.",
                site.probe,
            ),
            inferred("Each submission cancels the build that is under way."),
        ),
        stuck=(inferred("The build cannot finish until the submissions pause for as long as the import takes."),),
        unknown=("Who sends them: an old operator, a CI job, or a `serve deploy` in a loop.",),
        remedy="Find what sends the config, and stop it. The dashboard's log has the address of each PUT.",
        command=kubectl("exec", site.head.ref, "-- grep -rh PUT /tmp/ray/session_latest/logs --include='dashboard*'")
        if site.head
        else "",
        prevention="Load models in the deployment's constructor, not at import, and let only the operator deploy.",
        affected=(site.cluster.ref,),
    )


def failed(site: ClusterContext) -> Findings:
    if not site.case.is_service:
        return
    if site.serve is None:
        yield Inconclusive("ServeAppFailed")
        return
    broken = {name: app for name, app in sorted(site.serve.apps.items()) if _has_failed(site, name, app)}
    if not broken:
        return
    since = min(site.history.apps[name].changed.at for name in broken)
    name, app = next(iter(broken.items()))
    gave_up = app.status == "DEPLOY_FAILED"
    reason = gist(error) if (error := _error(app)) else "it gives no reason"
    yield Finding(
        kind="ServeAppFailed",
        part=site.part_of(broken),
        since=since,
        summary=sentence(f"{apps(broken)} {'failed to deploy' if gave_up else 'became unhealthy'}: {reason}"),
        impact=(seen(sentence(f"{apps(broken)}: {app.status} on {site.cluster.name}"), site.probe),),
        cause=(
            *_after_edit(site, name),
            *(_rays_account(site, each, broken[each]) for each in list(broken)[:3]),
        ),
        stuck=(inferred("Ray has given up, and tries again only when it is sent a config."),) if gave_up else (),
        effects=termination_text.unready([pod for pod in site.workers if not pod.ready], "for want of a Serve replica"),
        remedy="Read the whole error. Fix or revert the code or config; if the fault has passed, resend the config.",
        command=kubectl("describe", site.case.owner.ref),
        prevention="Try a config with `serve run` in the same image, and retry passing faults in the constructor.",
        affected=(site.cluster.ref,),
    )


def rejected(site: ClusterContext) -> Findings:
    if rejection := _rejection(site):
        message, evidence = rejection
        pick = error_line if isinstance(evidence, KubeEvent) else brief
        edit = site.case.last_edit("serve")
        rest = "Ray has no app at all." if site.serve and not site.serve.apps else "Whatever ran before it runs on."
        yield Finding(
            kind="ServeAppFailed",
            detail="rejected",
            since=edit.at if edit else site.cluster.created,
            summary=sentence(f"Ray refused the Serve config: {brief(gist(message, pick), 160)}"),
            impact=(inferred(f"The config in the spec is not deployed. {rest}", site.probe),),
            cause=(quoted("Ray refused the config", message, evidence, pick=pick),),
            remedy="Correct the field that Ray names in spec.serveConfigV2.",
            command=kubectl("edit", site.case.owner.ref),
            prevention="Generate the config with `serve build`, using the Ray version of the image.",
            affected=(site.cluster.ref,),
        )


def _has_failed(site: ClusterContext, name: str, app: ServeApp) -> bool:
    record = site.history.apps.get(name)
    if record is None or app.status not in ("DEPLOY_FAILED", "UNHEALTHY"):
        return False
    if app.status == "DEPLOY_FAILED":
        return True
    # Replicas that went with a pod, or were killed for memory, are not the app's failure.
    losses = (*site.history.terminations, *site.history.memory_kills)
    if any(abs(each.at - record.changed.at) < termination_impact.NOTICED_WITHIN for each in losses):
        return False
    return site.timer.watched(record.changed.at, UNHEALTHY_PASSES)


def _rays_account(site: ClusterContext, name: str, app: ServeApp) -> Claim:
    if error := _error(app):
        return quoted(f'Ray says of app "{name}"', error, site.probe)
    return seen(f'Ray gives no reason for the state of app "{name}".', site.probe)


def _error(app: ServeApp) -> str:
    """It is log data."""
    messages = [each.message for each in app.deployments.values() if each.status in ("DEPLOY_FAILED", "UNHEALTHY")]
    return "\n".join([app.message, *messages[:1]]).strip()


def _after_edit(site: ClusterContext, name: str) -> tuple[Claim, ...]:
    record = site.history.apps[name]
    edits = [each for each in site.case.history.edits if "serve" in each.parts and each.at <= record.changed.at]
    if not (edits and record.status == "DEPLOY_FAILED"):
        return ()
    edit = edits[-1]
    return (seen(f"{writer(edit.manager)} changed the Serve config at {clock(edit.at)}.", edit, at=edit.at),)


def _rejection(site: ClusterContext) -> tuple[str, Evidence] | None:
    config = site.case.owner.serve
    if config is None or site is not site.case.sites[-1]:
        return None
    if (refusal := ServeRecord.on(site.cluster).rejected) and refusal.config_id == config.config_id:
        return refusal.message, site.cluster
    failure = _failed_submission(site)
    return (failure.whole, failure) if failure and _REFUSAL.search(failure.whole) else None


def _failed_submission(site: ClusterContext) -> KubeEvent | None:
    """KubeRay's last word on the present config, if that is a failure."""
    edit = site.case.last_edit("serve")
    reasons = ("FailedToUpdateServeApplications", "UpdatedServeApplications")
    found = notices(site.view, site.case.owner, *reasons, since=edit.at if edit else site.cluster.created)
    return found[0] if found and found[0].reason == reasons[0] else None
