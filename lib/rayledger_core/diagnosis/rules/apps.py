"""Serve applications that fail, go missing or never finish building."""

import re

from rayledger_core.diagnosis.claims import Evidence, inferred, quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.diagnosis.outages import may_serve_old_version
from rayledger_core.diagnosis.replica_failures import ongoing_series
from rayledger_core.diagnosis.rules.rollbacks import how_to_revert
from rayledger_core.diagnosis.rules.serve_recovery import absent_apps, recovery_of
from rayledger_core.diagnosis.termination_impact import lost_serve_state
from rayledger_core.diagnosis.termination_text import unready_workers
from rayledger_core.diagnosis.text import error_line, kubectl, name_apps, name_writer, outline_line
from rayledger_core.kube.text import brief, clock, sentence
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.state.history.records import AppHistory
from rayledger_core.state.history.terminations import EFFECT_WINDOW
from rayledger_core.state.serve import FAILED, is_unbuilt, lacks_replica
from rayledger_proto.incidents import Claim
from rayledger_proto.probes import ServeApp

SERVE_APPS_MISSING = IncidentKind("ServeAppsMissing")
SERVE_DEPLOY_LOOP = IncidentKind("ServeDeployLoop", explains=("ServeAppsMissing",), may_quote_logs=False)
SERVE_APP_FAILED = IncidentKind("ServeAppFailed")


FIRST_CONFIG_SECONDS = 45
SERVE_START_SECONDS = 150
UNHEALTHY_SECONDS = 10
MIN_REBUILDS = 2
RETRY_SECONDS = 120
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
    # Ray answers the first config only once Serve has started, which is slow on a busy node.
    starting = cluster.owner.managed and not (cluster.active or ServeRecord.on(cluster.obj).keeps_failing)
    patience = SERVE_START_SECONDS if starting else FIRST_CONFIG_SECONDS
    if expected_from and not cluster.timer.passed(expected_from, patience):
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
        if _is_tried_again(cluster):
            yield Inconclusive(SERVE_APP_FAILED)
        return
    since = min(cluster.history.apps[name].changed.at for name in broken)
    down = [name for name, app in broken.items() if not _still_serves(cluster, name, app)]
    names = [*down, *(name for name in broken if name not in down)]
    name, app = names[0], broken[names[0]]
    gave_up, edit = app.status == "DEPLOY_FAILED", _after_edit(cluster, name)
    reason = outline_line(error) if (error := _error(app)) else "it gives no reason"
    what = f"{name_apps(names)} {'failed to deploy' if gave_up else 'became unhealthy'}"
    what += f" in deployment {failed[0]}" if (failed := _failed_deployments(app)) and len(names) == 1 else ""
    yield Finding(
        kind=SERVE_APP_FAILED,
        role=cluster.role_of_apps(down) if down else CausalRole.UNRELATED,
        since=since,
        summary=sentence(f"{what}: {reason}"),
        impact=tuple(_impact(cluster, each, broken[each]) for each in names[:3]),
        cause=(*edit, *(_rays_explanation(cluster, each, broken[each]) for each in names[:3])),
        stuck=(inferred("Ray has given up, and tries again only when it is sent a config."),) if gave_up else (),
        effects=unready_workers(cluster.not_ready_workers, "because no Serve replica runs there"),
        remedy=_remedy(app, edited=bool(edit), down=bool(down)) + (how_to_revert(cluster.owner) if edit else ""),
        vague_step=sentence(_fix(app)),
        command=kubectl("describe", cluster.owner.ref),
        prevention="Try a config with `serve run` in the same image, and retry passing faults in the constructor.",
        affected=(cluster.ref,),
        apps=tuple(down),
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


def _is_tried_again(cluster: ClusterContext) -> bool:
    """Whether the config that failed has only been sent again, which says nothing until Ray is through with it."""
    owner = cluster.owner
    known, edit = owner.open_incidents.get(SERVE_APP_FAILED.key(owner.obj.uid)), owner.last_edit("serve")
    if known is None or cluster.ref not in known.affected or (edit and edit.at > known.opened_at):
        return False
    deploying = (each for each in cluster.history.apps.values() if each.status == "DEPLOYING")
    return any(not cluster.timer.passed(each.changed.at, RETRY_SECONDS) for each in deploying)


def _has_failed(cluster: ClusterContext, name: str, app: ServeApp) -> bool:
    record = cluster.history.apps.get(name)
    if record is None or app.status not in FAILED:
        return False
    if app.status == "DEPLOY_FAILED":
        return True
    if _follows_a_loss(cluster, record) or any(each.app == name for each in ongoing_series(cluster)):
        return False
    return cluster.timer.observed_for(record.changed.at, UNHEALTHY_SECONDS)


def _follows_a_loss(cluster: ClusterContext, record: AppHistory) -> bool:
    """Replicas that were lost with a pod, or were killed for memory, are not the app's failure.

    A loss that the app has recovered from, or that an edit came after, is not why it fails now.
    """
    failed, edit = record.changed.at, cluster.owner.last_edit("serve")
    turns = [at for at in (record.serving_since, edit.at if edit else None) if at and at < failed]
    ends = (each.at for each in cluster.history.terminations if each.main)
    kills = (each.killed_at or each.at for each in cluster.history.memory_kills)
    return any(abs(at - failed) < EFFECT_WINDOW and all(turn <= at for turn in turns) for at in (*ends, *kills))


def _still_serves(cluster: ClusterContext, name: str, app: ServeApp) -> bool:
    return cluster.serves(name) or (is_unbuilt(app) and may_serve_old_version(cluster))


def _failed_deployments(app: ServeApp) -> list[str]:
    """Those without a replica first."""
    failed = (name for name, each in app.deployments.items() if each.status in FAILED)
    return sorted(failed, key=lambda name: not lacks_replica(app.deployments[name]))


def _impact(cluster: ClusterContext, name: str, app: ServeApp) -> Claim:
    if not _still_serves(cluster, name, app):
        return seen(f'App "{name}" is {app.status} on {cluster.name}, and lacks a replica to answer.', cluster.probe)
    if is_unbuilt(app):
        still = "still serves" if cluster.serves(name) else "should still serve"
        why = "Ray leaves its replicas and its route alone until the new one is built"
        return inferred(f'The edit failed, and the old version of app "{name}" {still}: {why}.', cluster.probe)
    if app.status == "DEPLOY_FAILED":
        return seen(f'The edit failed, and app "{name}" still serves from the replicas that are left.', cluster.probe)
    return seen(f'App "{name}" still serves, with fewer replicas than it wants.', cluster.probe)


def _fix(app: ServeApp) -> str:
    failed = _failed_deployments(app)
    return f"fix what keeps replicas of {failed[0]} from starting" if failed else "fix what Ray could not build"


def _remedy(app: ServeApp, *, edited: bool, down: bool) -> str:
    failed = _failed_deployments(app)
    if app.status == "UNHEALTHY" and not edited:
        subject = f"replicas of {failed[0]}" if failed else "its replicas"
        return f"Fix what makes {subject} fail their health check or their start. Serve keeps replacing them."
    fix = _fix(app)
    if not edited:
        return sentence(f"{fix}. If the fault has passed, send the config again by changing spec.serveConfigV2")
    if down:
        return f"Revert the edit of spec.serveConfigV2 to serve again, and then {fix}."
    return f"Revert the edit of spec.serveConfigV2, or {fix}. Do not restart the head: the old version would go."


def _rays_explanation(cluster: ClusterContext, name: str, app: ServeApp) -> Claim:
    if error := _error(app):
        where = "".join(f"deployment {each} of " for each in _failed_deployments(app)[:1])
        return quoted(f'Ray says of {where}app "{name}"', error, cluster.probe)
    return seen(f'Ray gives no reason for the state of app "{name}".', cluster.probe)


def _error(app: ServeApp) -> str:
    """Ray's error for the app. It is log data."""
    messages = [app.deployments[name].message for name in _failed_deployments(app)]
    return "\n".join([app.message, *messages[:1]]).strip()


def _after_edit(cluster: ClusterContext, name: str) -> tuple[Claim, ...]:
    record = cluster.history.apps[name]
    edits = [each for each in cluster.owner.history.edits if "serve" in each.parts and each.at <= record.changed.at]
    # Ray 2.9 calls an app whose new replicas cannot start UNHEALTHY.
    if not edits or not (record.status == "DEPLOY_FAILED" or record.requested):
        return ()
    edit = edits[-1]
    # A config that has run since then was not what broke the app.
    if record.running_since and edit.at < record.running_since:
        return ()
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
