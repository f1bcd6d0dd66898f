"""Rollouts that stall, or that interfere with the active cluster."""

from contextlib import suppress
from datetime import datetime, timedelta

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.queue_waits import after_queue, wait_of
from rayledger_core.diagnosis.rules.rollbacks import how_to_revert
from rayledger_core.diagnosis.text import kubectl, name_apps
from rayledger_core.kube import durations
from rayledger_core.kube.text import clock, duration, some
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.service.status import UPGRADE_DEADLINE
from rayledger_core.ray import labels
from rayledger_core.state import KubeObject, RayCluster
from rayledger_core.state.revisions import is_paused

UPGRADE_STALLED = IncidentKind("UpgradeStalled", last_resort=True, may_quote_logs=False)
UPGRADE_CROSS_TALK = IncidentKind(
    "UpgradeCrossTalk", explains_in_outage=("ServeAppFailed", "ServeAppsMissing"), may_quote_logs=False
)


@UPGRADE_STALLED.owner_rule(priority=380)
def upgrade_stalled(owner: OwnerContext) -> Findings:
    """Only for a new cluster with which nothing else is found to be wrong."""
    if not owner.rolling_out or (owner.managed and owner.service and is_paused(owner.service)):
        return
    old, new = owner.clusters
    deadline = _deadline(owner.obj)
    traffic = owner.traffic_split or f"{old.name} still has the traffic"
    since = after_queue(owner, _next_step_due(owner) or new.obj.created)
    if not wait_of(new) and owner.timer.passed(since, deadline.total_seconds()):
        yield Finding(
            kind=UPGRADE_STALLED,
            since=new.obj.created,
            summary=f"The rollout to {new.name} has not finished within {duration(deadline)}.",
            impact=(seen(f"{traffic}, and both clusters hold resources.", owner.obj),),
            cause=(seen(f"{new.name} was created at {clock(new.obj.created)}. {_state(new)}", new.obj, new.probe),),
            unknown=("What it waits for. No known fault fits.",),
            remedy=f"See how far the new cluster has come. To give up on it, revert the edit.{how_to_revert(owner)}",
            command=kubectl("describe", owner.ref),
            prevention=f"If it is only slow, say so with the annotation {labels.UPGRADE_DEADLINE}.",
            affected=(new.ref,),
        )


@UPGRADE_CROSS_TALK.owner_rule(priority=70)
def config_leaked(owner: OwnerContext) -> Findings:
    if not owner.rolling_out:
        return
    (old, new), edit = owner.clusters, owner.last_edit("serve")
    if not (edit and any(part.startswith(("base", "group")) for part in edit.parts)):
        return
    leaked = {
        name: app.import_path_changed
        for name, app in sorted(old.history.apps.items())
        if app.import_path_changed and app.import_path_changed.at >= edit.at
    }
    if leaked:
        at, before = min(record.at for record in leaked.values()), edit.at - timedelta(seconds=1)
        yield Finding(
            kind=UPGRADE_CROSS_TALK,
            detail="config",
            role=CausalRole.TRIGGER,
            since=at,
            summary=f"The config meant for {new.name} was applied to {old.name}, which serves.",
            impact=(inferred(f"The old image is made to run the new code of {name_apps(leaked)}.", old.probe),),
            cause=(
                seen(f"One edit at {clock(edit.at)} changed both the cluster and the Serve config.", edit, at=edit.at),
                seen(
                    f"At {clock(at)} the old cluster had the new import path of {name_apps(leaked)}.",
                    *leaked.values(),
                    at=at,
                ),
            ),
            remedy="Let the rollout finish if the new cluster is healthy. If it is not, revert the edit.",
            command=f"rayledger show {owner.ref} -n {owner.ref.namespace} --at {format_time(before)}",
            prevention="Upgrade KubeRay, or change the image first and the Serve config after the rollout.",
            affected=(old.ref, new.ref),
        )


@UPGRADE_CROSS_TALK.owner_rule(priority=80)
def store_shared(owner: OwnerContext) -> Findings:
    if not owner.rolling_out:
        return
    old, new = (cluster.obj for cluster in owner.clusters)
    if (store := _gcs_storage(old)) and store == _gcs_storage(new):
        yield Finding(
            kind=UPGRADE_CROSS_TALK,
            detail="store",
            role=CausalRole.TRIGGER,
            since=new.created,
            summary=f"Clusters {old.name} and {new.name} share one GCS store in Redis.",
            impact=(inferred("Each cluster sees, and may overwrite, the other's actors and Serve state."),),
            cause=(seen(f'Both heads use Redis at {store[0]} with the storage namespace "{store[1]}".', old, new),),
            remedy="Use gcsFaultToleranceOptions with no storage namespace, so that each cluster gets its own.",
            command=kubectl("edit", owner.ref),
            prevention="Never pin externalStorageNamespace in a RayService.",
            affected=(old.ref, new.ref),
        )


def _next_step_due(owner: OwnerContext) -> datetime | None:
    """An incremental upgrade may be slow on purpose, so each step has the whole deadline."""
    service = owner.service
    moved = service.status.reported_pending.last_traffic_migrated_time if service and owner.traffic_split else None
    return moved + timedelta(seconds=service.spec.upgrade_options.interval_seconds) if service and moved else None


def _deadline(service: KubeObject) -> timedelta:
    with suppress(ValueError):
        return durations.parse_duration(service.annotations.get(labels.UPGRADE_DEADLINE, ""))
    return UPGRADE_DEADLINE


def _state(cluster: ClusterContext) -> str:
    if cluster.serve is None:
        return "Its head is not ready." if cluster.head_up_since is None else "The state of its apps is unknown."
    states = [f'"{name}" is {app.status}' for name, app in sorted(cluster.serve.apps.items())]
    return f"App {some(states)}." if states else "It has no apps."


def _gcs_storage(cluster: RayCluster) -> tuple[str, str] | None:
    """The Redis address and storage namespace, unless the operator gives the cluster a namespace of its own."""
    head = cluster.spec.head.ray_container
    address = cluster.spec.redis_address or head.env_value("RAY_REDIS_ADDRESS")
    namespace = (
        head.env_value("RAY_external_storage_namespace")
        or cluster.spec.storage_namespace
        or cluster.annotations.get(labels.STORAGE_NAMESPACE)
        or ("" if cluster.uses_redis else "default")
    )
    return (address, namespace) if address and namespace else None
