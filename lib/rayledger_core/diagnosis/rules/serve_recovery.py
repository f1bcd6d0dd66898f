"""Whether apps that Ray has lost will come back by themselves, and what to do if not."""

from dataclasses import dataclass

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.rules.version_skew import VERSION_SKEW
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import clock
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.state import KubeObject
from rayledger_proto.incidents import Claim

RESEND_SECONDS = 20
"""KubeRay reconciles every 2 seconds, and the first submission takes about 5."""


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


def absent_apps(cluster: ClusterContext) -> list[str]:
    listed = cluster.serve.apps if cluster.serve else {}
    return [name for name in cluster.apps if name not in listed or listed[name].status in ("NOT_STARTED", "DELETING")]


def recovery_of(cluster: ClusterContext) -> ServeRecovery:
    owner = cluster.owner
    watch = kubectl("get", owner.ref, "--watch")
    if cluster.serve is not None and not absent_apps(cluster):
        sent = max(filter(None, (app.deployed_at for app in cluster.serve.apps.values())), default=None)
        again = seen(f"The Serve config was sent again{f' at {clock(sent)}' if sent else ''}.", cluster.probe, at=sent)
        return ServeRecovery("Wait: Ray has the config again, and is starting the apps.", watch, progress=(again,))
    if owner.managed and ServeRecord.on(cluster.obj).keeps_failing:
        stuck = seen("Ray has not taken the Serve config in several tries. rayledger goes on trying.", cluster.obj)
        remedy = "Read Ray's answers in the service's Events, and the Serve controller's log on the head."
        return ServeRecovery(remedy, kubectl("describe", owner.ref), stuck=(stuck,))
    if owner.managed:
        return ServeRecovery("Wait: rayledger sends the Serve config again as soon as Ray answers.", watch)
    if blocker := owner.blocker:
        stuck = inferred(f"Nothing will send the config again until incident {blocker.id} ({blocker.kind}) is over.")
        if blocker.kind == VERSION_SKEW.name:
            return ServeRecovery(blocker.remedy, blocker.command, stuck=(stuck,))
        return ServeRecovery("Bring KubeRay's operator back first.", f"rayledger why {blocker.id}", stuck=(stuck,))
    if cluster.active and owner.rolling_out:
        stuck = inferred("During a rollout KubeRay sends nothing to the cluster that serves.", owner.obj)
        remedy = "Get the new cluster running: traffic moves to it once its apps run. Reverting starts a third one."
        return ServeRecovery(remedy, kubectl("describe", owner.clusters[-1].ref), stuck=(stuck,))
    if not _kuberay_will_not_resend(cluster):
        return ServeRecovery("Wait: KubeRay sends the config again once the head is ready and lists no app.", watch)
    has_apps = cluster.serve and cluster.serve.apps
    why = "KubeRay resends only when Ray lists no app at all" if has_apps else "No config has come"
    stuck = inferred(f"{why}. Waiting will not help.", cluster.probe)
    remedy = "Make KubeRay send the config again, by adding a comment to it. Apps that run are left alone."
    return ServeRecovery(remedy, resend_command(owner.obj), stuck=(stuck,))


def _kuberay_will_not_resend(cluster: ClusterContext) -> bool:
    if cluster.serve is None or cluster.head_up_since is None:
        return False
    answering = cluster.history.answering_since
    settled = cluster.timer.passed(cluster.head_up_since, RESEND_SECONDS)
    return bool(cluster.serve.apps) or (
        settled and (not answering or cluster.timer.observed_for(answering.at, RESEND_SECONDS))
    )
