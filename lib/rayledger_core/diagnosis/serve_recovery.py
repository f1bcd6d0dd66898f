"""Whether apps that Ray has lost will come back by themselves, and what to do if not."""

from dataclasses import dataclass

from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import inferred, seen
from rayledger_core.diagnosis.text import clock, kubectl
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.state import KubeObject
from rayledger_proto.incidents import Claim

OPERATOR_ANSWERS = 20
"""Seconds. KubeRay looks every 2, and the first submission takes about 5."""


@dataclass(frozen=True)
class ServeRecovery:
    remedy: str
    command: str = ""
    stuck: tuple[Claim, ...] = ()
    progress: tuple[Claim, ...] = ()


def resend_command(service: KubeObject) -> str:
    """KubeRay sends a config again when its text changes by a byte. Ray leaves running apps alone."""
    comment = r"""jq '.spec.serveConfigV2 += "\n# resend\n"'"""
    return f"{kubectl('get', service.ref, '-o json')} | {comment} | kubectl replace -f -"


def absent(site: ClusterContext) -> list[str]:
    listed = site.serve.apps if site.serve else {}
    return [name for name in site.apps if name not in listed or listed[name].status in ("NOT_STARTED", "DELETING")]


def outlook(site: ClusterContext) -> ServeRecovery:
    case = site.case
    watch = kubectl("get", case.owner.ref, "--watch")
    if site.serve is not None and not absent(site):
        sent = max(filter(None, (app.deployed_at for app in site.serve.apps.values())), default=None)
        again = seen(f"The Serve config was sent again{f' at {clock(sent)}' if sent else ''}.", site.probe, at=sent)
        return ServeRecovery("Wait: Ray has the config again, and is starting the apps.", watch, progress=(again,))
    if case.managed and ServeRecord.on(site.cluster).keeps_failing:
        stuck = seen("Ray has not taken the Serve config in several tries. rayledger goes on trying.", site.cluster)
        remedy = "Read Ray's answers in the service's Events, and the Serve controller's log on the head."
        return ServeRecovery(remedy, kubectl("describe", case.owner.ref), stuck=(stuck,))
    if case.managed:
        return ServeRecovery("Wait: rayledger sends the Serve config again as soon as Ray answers.", watch)
    if blocker := case.blocker:
        stuck = inferred(f"Nothing will send the config again until incident {blocker.id} ({blocker.kind}) is over.")
        if blocker.kind == "VersionSkew":
            return ServeRecovery(blocker.remedy, blocker.command, stuck=(stuck,))
        return ServeRecovery("Bring KubeRay's operator back first.", f"rayledger why {blocker.id}", stuck=(stuck,))
    if site.active and case.rolling_out:
        stuck = inferred("During a rollout KubeRay sends nothing to the cluster that serves.", case.owner)
        remedy = "Get the new cluster running: traffic moves to it once its apps run. Reverting starts a third one."
        return ServeRecovery(remedy, kubectl("describe", case.sites[-1].cluster.ref), stuck=(stuck,))
    if not _left_waiting(site):
        return ServeRecovery("Wait: KubeRay sends the config again once the head is ready and lists no app.", watch)
    why = (
        "KubeRay resends only when Ray lists no app at all" if site.serve and site.serve.apps else "No config has come"
    )
    stuck = inferred(f"{why}. Waiting will not help.", site.probe)
    remedy = "Make KubeRay send the config again, by adding a comment to it. Apps that run are left alone."
    return ServeRecovery(remedy, resend_command(case.owner), stuck=(stuck,))


def _left_waiting(site: ClusterContext) -> bool:
    if site.serve is None or site.head_up_since is None:
        return False
    answering = site.history.answering
    settled = site.timer.passed(site.head_up_since, OPERATOR_ANSWERS)
    return bool(site.serve.apps) or (settled and (not answering or site.timer.watched(answering.at, OPERATOR_ANSWERS)))
