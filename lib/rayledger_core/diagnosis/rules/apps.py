"""Serve applications that fail, go missing or never finish building."""

import re

from rayledger_core.diagnosis.claims import Evidence, inferred, quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.diagnosis.rules.serve_recovery import absent_apps, recovery_of
from rayledger_core.diagnosis.termination_impact import EFFECT_WINDOW, lost_serve_state
from rayledger_core.diagnosis.termination_text import unready_workers
from rayledger_core.diagnosis.text import error_line, kubectl, name_apps, name_writer, outline_line
from rayledger_core.kube.text import brief, clock, sentence
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.probes import ServeApp

SERVE_APPS_MISSING = IncidentKind("ServeAppsMissing")
SERVE_DEPLOY_LOOP = IncidentKind("ServeDeployLoop", explains=("ServeAppsMissing",), may_quote_logs=False)
SERVE_APP_FAILED = IncidentKind("ServeAppFailed")


FIRST_CONFIG_SECONDS = 45
UNHEALTHY_SECONDS = 10
MIN_REBUILDS = 2
# The status code alone says nothing: Ray answers 400 to any exception in Serve's controller.
_REFUSAL = re.compile(r"\d validation error|\bValidationError\b")


@SERVE_APPS_MISSING.cluster_rule(priority=150)
def apps_missing(cluster: ClusterContext) -> Findings:
    if not cluster.owner.is_service or lost_serve_state(cluster):
        return
    if cluster.serve is None:
        yield Inconclusive(SERVE_APPS_MISSING)
        return
    records = cluster.history.apps
    gone = [
        name for name in cluster.apps if (app := records.get(name)) and app.vanished and app.status != "DEPLOY_FAILED"
    ]
    if gone and cluster.active:
        yield _vanished(cluster, gone)
    elif absent_apps(cluster) and not (cluster.owner.blocker or _rejection(cluster)):
        yield from _never_sent(cluster)


def _vanished(cluster: ClusterContext, names: list[str]) -> Finding:
    records = [record for name in names if (record := cluster.history.apps[name].down)]
    since, recovery = min(record.at for record in records), recovery_of(cluster)
    return Finding(
        kind=SERVE_APPS_MISSING,
        role=CausalRole.TRIGGER,
        since=since,
        summary=f"Ray dropped {name_apps(names)}, which the spec still asks for.",
        cause=(
            seen(f"Ray stopped running {name_apps(names)} at {clock(since)}, with no spec edit.", *records, at=since),
            inferred("Someone sent Ray another config, or deleted apps through its API."),
        ),
        stuck=recovery.stuck,
        progress=recovery.progress,
        ruled_out=("a restart of the head",),
        unknown=("Who called Ray's API.",),
        remedy=recovery.remedy,
        command=recovery.command,
        prevention="Change apps only through the RayService, and keep others off the dashboard's port.",
        affected=(cluster.ref,),
    )


def _never_sent(cluster: ClusterContext) -> Findings:
    edit, up = cluster.owner.last_edit("serve"), cluster.head_up_since
    if up is None:
        return
    since = max(up, edit.at) if edit else up
    # A head that runs some apps has had its first config, so only an edit can still be on its way.
    expected_from = (edit.at if edit else None) if cluster.serve and cluster.serve.apps else since
    if expected_from and not cluster.timer.passed(expected_from, FIRST_CONFIG_SECONDS):
        return
    names, recovery, failure = absent_apps(cluster), recovery_of(cluster), _failed_submission(cluster)
    text = f"Head {cluster.head and cluster.head.name} is ready, and Ray does not run {name_apps(names)}."
    cause = [seen(text, cluster.probe)]
    if failure:
        cause.append(quoted("The operator's attempt to send the config failed", failure.whole, failure, pick=brief))
    yield Finding(
        kind=SERVE_APPS_MISSING,
        role=cluster.role_of_apps(names),
        since=since,
        summary=f"Ray answers, but does not have {name_apps(names)}.",
        impact=(seen(sentence(f"Nothing serves {name_apps(names)} on {cluster.name}"), cluster.probe),),
        cause=tuple(cause),
        stuck=recovery.stuck,
        effects=unready_workers(cluster.not_ready_workers, "because no Serve replica runs there"),
        unknown=() if failure else ("Whether the operator can reach the dashboard. See its log.",),
        remedy=recovery.remedy,
        command=recovery.command,
        prevention="Let the operator reach the head's dashboard port, through any NetworkPolicy.",
        affected=(cluster.ref,),
    )


@SERVE_DEPLOY_LOOP.cluster_rule(priority=160)
def deploy_loop(cluster: ClusterContext) -> Findings:
    looping = {name: app for name, app in sorted(cluster.history.apps.items()) if app.rebuilds >= MIN_REBUILDS}
    if not looping:
        return
    since = min(app.changed.at for app in looping.values())
    # Someone who edits the config during a build expects it to start again.
    edits = sum("serve" in edit.parts and edit.at > since for edit in cluster.owner.history.edits)
    if (count := max(app.rebuilds for app in looping.values()) - edits) < MIN_REBUILDS:
        return
    yield Finding(
        kind=SERVE_DEPLOY_LOOP,
        role=cluster.role_of_apps(looping),
        since=since,
        summary=f"The build of {name_apps(looping)} has restarted at least {count} times: its config keeps being sent.",
        impact=(
            seen(sentence(f"{name_apps(looping)}: DEPLOYING since {clock(since)}, with nothing built"), cluster.probe),
        ),
        cause=(
            seen(
                f"Ray was sent a config at least {count} more times during the build, with no spec edit.", cluster.probe
            ),
            inferred("Each submission cancels the build that is under way."),
        ),
        stuck=(inferred("The build cannot finish until the submissions pause for as long as the import takes."),),
        unknown=("Who sends them: an old operator, a CI job, or a `serve deploy` in a loop.",),
        remedy="Find what sends the config, and stop it. The dashboard's log has the address of each PUT.",
        command=kubectl("exec", cluster.head.ref, "-- grep -rh PUT /tmp/ray/session_latest/logs --include='dashboard*'")
        if cluster.head
        else "",
        prevention="Load models in the deployment's constructor, not at import, and let only the operator deploy.",
        affected=(cluster.ref,),
    )


@SERVE_APP_FAILED.cluster_rule(priority=170)
def app_failed(cluster: ClusterContext) -> Findings:
    if not cluster.owner.is_service:
        return
    if cluster.serve is None:
        yield Inconclusive(SERVE_APP_FAILED)
        return
    broken = {name: app for name, app in sorted(cluster.serve.apps.items()) if _has_failed(cluster, name, app)}
    if not broken:
        return
    since = min(cluster.history.apps[name].changed.at for name in broken)
    name, app = next(iter(broken.items()))
    gave_up = app.status == "DEPLOY_FAILED"
    reason = outline_line(error) if (error := _error(app)) else "it gives no reason"
    yield Finding(
        kind=SERVE_APP_FAILED,
        role=cluster.role_of_apps(broken),
        since=since,
        summary=sentence(f"{name_apps(broken)} {'failed to deploy' if gave_up else 'became unhealthy'}: {reason}"),
        impact=(seen(sentence(f"{name_apps(broken)}: {app.status} on {cluster.name}"), cluster.probe),),
        cause=(
            *_after_edit(cluster, name),
            *(_rays_explanation(cluster, each, broken[each]) for each in list(broken)[:3]),
        ),
        stuck=(inferred("Ray has given up, and tries again only when it is sent a config."),) if gave_up else (),
        effects=unready_workers(cluster.not_ready_workers, "because no Serve replica runs there"),
        remedy="Read the whole error. Fix or revert the code or config; if the fault has passed, resend the config.",
        command=kubectl("describe", cluster.owner.ref),
        prevention="Try a config with `serve run` in the same image, and retry passing faults in the constructor.",
        affected=(cluster.ref,),
    )


@SERVE_APP_FAILED.cluster_rule(priority=180)
def config_rejected(cluster: ClusterContext) -> Findings:
    if rejection := _rejection(cluster):
        message, evidence = rejection
        pick = error_line if isinstance(evidence, KubeEvent) else brief
        edit = cluster.owner.last_edit("serve")
        rest = (
            "Ray has no app at all." if cluster.serve and not cluster.serve.apps else "Whatever ran before it runs on."
        )
        yield Finding(
            kind=SERVE_APP_FAILED,
            detail="rejected",
            since=edit.at if edit else cluster.obj.created,
            summary=sentence(f"Ray refused the Serve config: {brief(outline_line(message, pick), 160)}"),
            impact=(inferred(f"The config in the spec is not deployed. {rest}", cluster.probe),),
            cause=(quoted("Ray refused the config", message, evidence, pick=pick),),
            remedy="Correct the field that Ray names in spec.serveConfigV2.",
            command=kubectl("edit", cluster.owner.ref),
            prevention="Generate the config with `serve build`, using the Ray version of the image.",
            affected=(cluster.ref,),
        )


def _has_failed(cluster: ClusterContext, name: str, app: ServeApp) -> bool:
    record = cluster.history.apps.get(name)
    if record is None or app.status not in ("DEPLOY_FAILED", "UNHEALTHY"):
        return False
    if app.status == "DEPLOY_FAILED":
        return True
    # Replicas that were lost with a pod, or were killed for memory, are not the app's failure.
    losses = (*cluster.history.terminations, *cluster.history.memory_kills)
    if any(abs(each.at - record.changed.at) < EFFECT_WINDOW for each in losses):
        return False
    return cluster.timer.observed_for(record.changed.at, UNHEALTHY_SECONDS)


def _rays_explanation(cluster: ClusterContext, name: str, app: ServeApp) -> Claim:
    if error := _error(app):
        return quoted(f'Ray says of app "{name}"', error, cluster.probe)
    return seen(f'Ray gives no reason for the state of app "{name}".', cluster.probe)


def _error(app: ServeApp) -> str:
    """Ray's error for the app. It is log data."""
    messages = [each.message for each in app.deployments.values() if each.status in ("DEPLOY_FAILED", "UNHEALTHY")]
    return "\n".join([app.message, *messages[:1]]).strip()


def _after_edit(cluster: ClusterContext, name: str) -> tuple[Claim, ...]:
    record = cluster.history.apps[name]
    edits = [each for each in cluster.owner.history.edits if "serve" in each.parts and each.at <= record.changed.at]
    if not (edits and record.status == "DEPLOY_FAILED"):
        return ()
    edit = edits[-1]
    return (seen(f"{name_writer(edit.manager)} changed the Serve config at {clock(edit.at)}.", edit, at=edit.at),)


def _rejection(cluster: ClusterContext) -> tuple[str, Evidence] | None:
    config = cluster.owner.obj.serve
    if config is None or cluster is not cluster.owner.clusters[-1]:
        return None
    if (refusal := ServeRecord.on(cluster.obj).rejected) and refusal.config_id == config.config_id:
        return refusal.message, cluster.obj
    failure = _failed_submission(cluster)
    return (failure.whole, failure) if failure and _REFUSAL.search(failure.whole) else None


def _failed_submission(cluster: ClusterContext) -> KubeEvent | None:
    """KubeRay's latest Event about submitting the current config, if it reports a failure."""
    edit = cluster.owner.last_edit("serve")
    reasons = ("FailedToUpdateServeApplications", "UpdatedServeApplications")
    found = events_about(cluster.view, cluster.owner.obj, *reasons, since=edit.at if edit else cluster.obj.created)
    return found[0] if found and found[0].reason == reasons[0] else None
