"""Rollouts that stall, leak into the cluster that serves, or were never asked for."""

from contextlib import suppress
from datetime import timedelta

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, inferred, seen
from rayledger_core.diagnosis.text import apps, clock, duration, kubectl, some
from rayledger_core.kube import durations
from rayledger_core.planners.service.status import UPGRADE_DEADLINE
from rayledger_core.ray import labels, specs
from rayledger_core.state import KubeObject
from rayledger_core.state.objects import format_time


def stalled(case: OwnerContext) -> Findings:
    """Only for a new cluster with which nothing else is found to be wrong."""
    if not case.rolling_out:
        return
    old, new = case.sites
    deadline = _deadline(case.owner)
    if case.timer.passed(new.cluster.created, deadline.total_seconds()):
        yield Finding(
            kind="UpgradeStalled",
            since=new.cluster.created,
            summary=f"The rollout to {new.cluster.name} has not finished within {duration(deadline)}.",
            impact=(seen(f"{old.cluster.name} still has the traffic, and both clusters hold resources.", case.owner),),
            cause=(
                seen(
                    f"{new.cluster.name} was created at {clock(new.cluster.created)}. {_state(new)}",
                    new.cluster,
                    new.probe,
                ),
            ),
            unknown=("What it waits for. No known fault fits.",),
            remedy="See how far the new cluster has come. To give up on it, revert the edit.",
            command=kubectl("describe", case.owner.ref),
            prevention=f"If it is only slow, say so with the annotation {labels.UPGRADE_DEADLINE}.",
            affected=(new.cluster.ref,),
        )


def config_leaked(case: OwnerContext) -> Findings:
    if not case.rolling_out:
        return
    (old, new), edit = case.sites, case.last_edit("serve")
    if not (edit and any(part.startswith(("base", "group")) for part in edit.parts)):
        return
    leaked = {
        name: app.repointed
        for name, app in sorted(old.history.apps.items())
        if app.repointed and app.repointed.at >= edit.at
    }
    if leaked:
        at, before = min(mark.at for mark in leaked.values()), edit.at - timedelta(seconds=1)
        yield Finding(
            kind="UpgradeCrossTalk",
            detail="config",
            part=CausalRole.TRIGGER,
            since=at,
            summary=f"The config meant for {new.cluster.name} was applied to {old.cluster.name}, which serves.",
            impact=(inferred(f"The old image is made to run the new code of {apps(leaked)}.", old.probe),),
            cause=(
                seen(f"One edit at {clock(edit.at)} changed both the cluster and the Serve config.", edit, at=edit.at),
                seen(
                    f"At {clock(at)} the old cluster had the new import path of {apps(leaked)}.",
                    *leaked.values(),
                    at=at,
                ),
            ),
            remedy="Let the rollout finish if the new cluster is healthy. If it is not, revert the edit.",
            command=f"rayledger show {case.owner.ref} -n {case.owner.ref.namespace} --at {format_time(before)}",
            prevention="Upgrade KubeRay, or change the image first and the Serve config after the rollout.",
            affected=(old.cluster.ref, new.cluster.ref),
        )


def store_shared(case: OwnerContext) -> Findings:
    if not case.rolling_out:
        return
    old, new = (site.cluster for site in case.sites)
    if (store := _store(old)) and store == _store(new):
        yield Finding(
            kind="UpgradeCrossTalk",
            detail="store",
            part=CausalRole.TRIGGER,
            since=new.created,
            summary=f"Clusters {old.name} and {new.name} share one GCS store in Redis.",
            impact=(inferred("Each cluster sees, and may overwrite, the other's actors and Serve state."),),
            cause=(seen(f'Both heads use Redis at {store[0]} with the storage namespace "{store[1]}".', old, new),),
            remedy="Use gcsFaultToleranceOptions with no storage namespace, so that each cluster gets its own.",
            command=kubectl("edit", case.owner.ref),
            prevention="Never pin externalStorageNamespace in a RayService.",
            affected=(old.ref, new.ref),
        )


def unasked(case: OwnerContext) -> Findings:
    if not case.rolling_out:
        return
    old, new = (site.cluster for site in case.sites)
    edit = case.last_edit("base", "group")
    if _shape(old) != _shape(new) or not _shape(old) or (edit and edit.at > old.created):
        return
    versions = list(dict.fromkeys(each.annotations.get(labels.KUBERAY_VERSION, "unknown") for each in (old, new)))
    yield Finding(
        kind="VersionSkew",
        detail="rollout",
        since=new.created,
        summary="The operator is replacing the cluster although its spec has not changed.",
        impact=(seen(f"{new.name} is being built beside {old.name}, and will take its traffic.", new),),
        cause=(
            seen(f"The two clusters have the same spec. Operator versions on them: {some(versions)}.", old, new),
            inferred("The spec hashes differently now, as it does after the operator or its CRDs are upgraded."),
        ),
        ruled_out=("a spec edit",),
        remedy="Let it finish: the old cluster serves until the new one can. Check that there is room for both.",
        command=kubectl("get", case.owner.ref, "--watch"),
        prevention="Try an operator upgrade on a copy of the service first.",
        affected=(old.ref, new.ref),
    )


def _deadline(service: KubeObject) -> timedelta:
    with suppress(ValueError):
        return durations.parse_duration(service.annotations.get(labels.UPGRADE_DEADLINE, ""))
    return UPGRADE_DEADLINE


def _state(site: ClusterContext) -> str:
    if site.serve is None:
        return "Its head is not ready." if site.head_up_since is None else "The state of its apps is unknown."
    states = [f'"{name}" is {app.status}' for name, app in sorted(site.serve.apps.items())]
    return f"App {some(states)}." if states else "It has no apps."


def _shape(cluster: KubeObject) -> dict[str, str]:
    return {part: value for part, value in cluster.fingerprints.items() if part.startswith(("base", "group"))}


def _store(cluster: KubeObject) -> tuple[str, str] | None:
    """The Redis address and storage namespace, unless the operator gives the cluster a namespace of its own."""
    options = specs.mapping(cluster.spec, "gcsFaultToleranceOptions")
    variables = specs.env(specs.ray_container(specs.head(cluster.spec)))
    address = specs.string(options, "redisAddress") or specs.string(variables, "RAY_REDIS_ADDRESS", "value")
    namespace = (
        specs.string(variables, "RAY_external_storage_namespace", "value")
        or specs.string(options, "externalStorageNamespace")
        or cluster.annotations.get(labels.STORAGE_NAMESPACE)
        or ("" if specs.fault_tolerant(cluster.body) else "default")
    )
    return (address, namespace) if address and namespace else None
