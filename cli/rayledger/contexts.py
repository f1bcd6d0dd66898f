"""Whether a ledger is of the Kubernetes cluster that a kubeconfig context leads to."""

import asyncio
from contextlib import suppress

from rayledger_proto.observations import KubeCluster
from rayledger_runtime.errors import UserError
from rayledger_runtime.kubeconfig import Context, Kubeconfig


def leads_to(kubeconfig: Kubeconfig, context: str | None, recorded: KubeCluster) -> bool | None:
    """None if that cannot be told. It asks the API server only if the address leaves doubt."""
    url = kubeconfig.target(context).cluster.url
    same_address = url == recorded.server
    # A gateway may serve several clusters at one address, and tell them apart by the user or the TLS name.
    if same_address and len({(each.cluster, each.user) for each in kubeconfig.contexts_of(url)}) == 1:
        return True
    if found := asyncio.run(_identify(context, kubeconfig.contexts.get(context or kubeconfig.current_context))):
        return not found.differs_from(recorded)
    return same_address or None


async def _identify(context: str | None, entry: Context | None) -> KubeCluster | None:
    # The Kubernetes client is slow to load.
    from rayledger_runtime.kube import ApiError, Kube
    from rayledger_runtime.kube.identity import identify_from

    with suppress(UserError, ApiError):
        async with Kube.connect(context) as kube:
            return await identify_from(kube, [entry.namespace] if entry and entry.namespace else [])
    return None
