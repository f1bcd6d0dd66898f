"""Which Leases `manage` must hold, so that it never acts beside KubeRay or another rayledger."""

import re
from datetime import timedelta

from rayledger_core import specs
from rayledger_core.view.objects import parse_time
from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.lease import Lease
from rayledger_runtime.settings import Settings

KUBERAY_LEASE = "ray-operator-leader"
OWN_LEASE = "rayledger-leader"
# Generous, since the time in a Lease comes from another machine's clock.
LIVE = timedelta(seconds=60)
_WATCH_FLAG = re.compile(r"--?watch-namespace[= ]([^-\s]\S*)")


async def leases(kube: Kube, settings: Settings) -> list[Lease]:
    if settings.mode == "observe" and settings.lease_namespace:
        return [Lease(kube, settings.lease_namespace, f"rayledger-{settings.installation}-observer")]
    theirs = await _find(kube, KUBERAY_LEASE, [settings.kuberay_namespace, *settings.namespace])
    if settings.namespace:
        for lease in filter(_live, theirs):
            await _refuse_overlap(kube, lease, settings.namespace)
        return [Lease(kube, namespace, OWN_LEASE) for namespace in settings.namespace]
    for lease in filter(_live, await _find(kube, OWN_LEASE, [])):
        raise UserError(
            f"another rayledger manages namespace {lease['metadata']['namespace']}; stop it, or name others with -n"
        )
    homes = sorted(lease["metadata"]["namespace"] for lease in theirs) or [settings.kuberay_namespace]
    return [Lease(kube, namespace, KUBERAY_LEASE) for namespace in homes]


async def _find(kube: Kube, name: str, likely: list[str]) -> list[Json]:
    """Everywhere if that is allowed, else in those of the likely namespaces where it is."""
    try:
        return await kube.all("Lease", fieldSelector=f"metadata.name={name}")
    except ApiError as error:
        if error.status != 403:
            raise
    found = []
    for namespace in dict.fromkeys(likely):
        try:
            found.append(await kube.get("Lease", namespace, name))
        except ApiError as error:
            if error.status != 403:
                raise
            raise UserError(
                f"cannot tell whether KubeRay is running: this account may not get leases in namespace {namespace}; "
                "grant that, or name KubeRay's namespace with --kuberay-namespace"
            ) from None
    return list(filter(None, found))


def _live(lease: Json) -> bool:
    renewed = parse_time(specs.at(lease, "spec", "renewTime"))
    return bool(specs.at(lease, "spec", "holderIdentity") and renewed and now() - renewed < LIVE)


async def _refuse_overlap(kube: Kube, lease: Json, ours: list[str]) -> None:
    home, holder = lease["metadata"]["namespace"], lease["spec"]["holderIdentity"]
    try:
        # controller-runtime names the holder after its host, which is its pod.
        pod = await kube.get("Pod", home, holder.rpartition("_")[0] or holder)
    except (ApiError, ValueError):
        pod = None
    words = [
        word
        for each in specs.sequence(pod, "spec", "containers")
        for key in ("command", "args")
        for word in each.get(key, ())
    ]
    watched = _WATCH_FLAG.search(" ".join(words))
    if shared := [name for name in ours if watched is None or name in watched[1].strip("'\"").split(",")]:
        raise UserError(
            f"the operator {holder} holds the Lease {home}/{KUBERAY_LEASE} and {'watches' if watched else 'may watch'} "
            f"namespace {shared[0]}; stop it, or leave that namespace out of its --watch-namespace"
        )
