"""Which Leases `manage` must hold, so that it never acts beside KubeRay or another rayledger."""

import asyncio
import re
from collections.abc import Sequence
from datetime import timedelta

from rayledger_core.kube import nested
from rayledger_core.ray import names
from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.lease import PREFIX
from rayledger_runtime.settings import Settings

KUBERAY_LEASE = "ray-operator-leader"
OWN_LEASE = "rayledger-leader"
# Generous, since the time in a Lease comes from another machine's clock.
LIVE_FOR = timedelta(seconds=60)
_WATCH_FLAG = re.compile(r"--?watch-namespace[= ]([^-\s]\S*)")


async def required(kube: Kube, settings: Settings) -> list[tuple[str, str]]:
    """The namespace and name of each Lease to take. Raises UserError if another operator has the same namespaces."""
    if settings.mode == "observe" and settings.lease_namespace:
        return [(settings.lease_namespace, f"rayledger-{settings.installation}-observer")]
    theirs = await _kuberay_leases(kube, settings)
    if settings.namespace:
        for lease in filter(_is_live, theirs):
            await _refuse_overlap(kube, lease, settings.namespace)
        return [(namespace, OWN_LEASE) for namespace in settings.namespace]
    for lease in filter(_is_live, await _find(kube, OWN_LEASE, [])):
        raise UserError(
            f"another rayledger manages namespace {names.namespace(lease)}", "stop it, or name others with -n"
        )
    namespaces = sorted(names.namespace(lease) for lease in theirs) or [settings.kuberay_namespace]
    return [(namespace, KUBERAY_LEASE) for namespace in namespaces]


async def holders(kube: Kube, settings: Settings) -> list[tuple[str, str]]:
    """The live Leases of the operators that may be at work in these namespaces, each with its holder."""
    theirs = await _kuberay_leases(kube, settings)
    ours = await _find(kube, OWN_LEASE, settings.namespace)
    near = [each for each in ours if not settings.namespace or names.namespace(each) in settings.namespace]
    live = filter(_is_live, [*theirs, *near])
    return [(f"{names.namespace(each)}/{names.of(each)}", each["spec"]["holderIdentity"]) for each in live]


async def _kuberay_leases(kube: Kube, settings: Settings) -> list[Json]:
    home = [] if settings.kuberay_namespace in settings.namespace else [settings.kuberay_namespace]
    return await _find(kube, KUBERAY_LEASE, settings.namespace, home)


async def _find(kube: Kube, name: str, managed: Sequence[str], others: Sequence[str] = ()) -> list[Json]:
    """The Leases of this name, in all namespaces if listing is allowed, and otherwise in the given ones.

    A refusal in a managed namespace is ignored: our own Lease is refused there too, and that is reported.
    """
    try:
        return await kube.all("Lease", fieldSelector=f"metadata.name={name}")
    except ApiError as error:
        if error.status != 403:
            raise

    async def get(namespace: str) -> Json | None:
        try:
            return await kube.get("Lease", namespace, name)
        except ApiError as error:
            if error.status != 403:
                raise
            if namespace in managed:
                return None
            raise UserError(
                f"cannot tell whether KubeRay is running: this account may not get leases in namespace {namespace}",
                "grant that, or name KubeRay's namespace with --kuberay-namespace",
            ) from None

    return list(filter(None, await asyncio.gather(*map(get, [*others, *managed]))))


def _is_live(lease: Json) -> bool:
    renewed = nested.timestamp(lease, "spec", "renewTime")
    return bool(nested.at(lease, "spec", "holderIdentity") and renewed and now() - renewed < LIVE_FOR)


async def watched_by_kuberay(kube: Kube, settings: Settings) -> dict[str, Json]:
    """Those of our named namespaces that a running KubeRay is known to watch, each with that KubeRay's Lease."""
    found: dict[str, Json] = {}
    for lease in filter(_is_live, await _kuberay_leases(kube, settings)):
        # A Lease outlives its pod, and a config file overrides the flags. In those cases only a write counts.
        if (command := await _command_of_holder(kube, lease)) and "-config" not in command:
            found |= dict.fromkeys(_watched(command, settings.namespace), lease)
    return found


async def _command_of_holder(kube: Kube, lease: Json) -> str:
    holder = lease["spec"]["holderIdentity"]
    if holder.startswith(PREFIX):
        return ""
    try:
        # controller-runtime names the holder after its host, which is its pod.
        pod = await kube.get("Pod", names.namespace(lease), holder.rpartition("_")[0] or holder)
    except (ApiError, ValueError):
        return ""
    containers = nested.sequence(pod, "spec", "containers")
    return " ".join(word for each in containers for key in ("command", "args") for word in each.get(key, ()))


def _watched(command: str, ours: list[str]) -> list[str]:
    flag = _WATCH_FLAG.search(command)
    return [name for name in ours if flag is None or name in flag[1].strip("'\"").split(",")]


async def _refuse_overlap(kube: Kube, lease: Json, ours: list[str]) -> None:
    home, holder = names.namespace(lease), lease["spec"]["holderIdentity"]
    command = await _command_of_holder(kube, lease)
    if shared := _watched(command, ours):
        watched = _WATCH_FLAG.search(command)
        raise UserError(
            f"the operator {holder} holds the Lease {home}/{KUBERAY_LEASE} and {'watches' if watched else 'may watch'} "
            f"namespace {shared[0]}",
            "stop it, or leave that namespace out of its --watch-namespace",
        )
