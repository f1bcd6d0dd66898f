"""Finds out which Kubernetes cluster an API server belongs to."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from functools import partial

from rayledger_proto.base import Json
from rayledger_proto.observations import KubeCluster
from rayledger_runtime.kube.client import ApiError, Kube
from rayledger_runtime.retry import retry_forever
from rayledger_runtime.settings import Settings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


async def identify(kube: Kube, settings: Settings) -> KubeCluster:
    """Uses whatever the account may read. Raises ApiError on any failure but a 403, since a retry may learn more."""
    found = await identify_from(kube, settings.namespace)
    return found.model_copy(update={"name": settings.cluster_name or found.name})


async def identify_with_retry(kube: Kube, settings: Settings) -> KubeCluster:
    """Asks again until the API server answers."""
    return await retry_forever(ApiError, "learn which Kubernetes cluster this is", partial(identify, kube, settings))


async def identify_from(kube: Kube, namespaces: Sequence[str]) -> KubeCluster:
    """`namespaces` are those in which the account may be able to read the root certificate."""
    # A kubeconfig's certificate may be that of a gateway to many clusters. A pod's is a copy of the ConfigMap.
    searched = [] if kube.in_cluster else namespaces or ["default"]
    system, *published = await asyncio.gather(
        _if_allowed(kube, "Namespace", "", "kube-system"),
        *(_if_allowed(kube, "ConfigMap", home, "kube-root-ca.crt") for home in searched),
    )
    bundles = (each.get("data", {}).get("ca.crt") for each in published)
    return KubeCluster(
        name=kube.cluster_name,
        uid=system.get("metadata", {}).get("uid", ""),
        ca=_digests(next(filter(None, bundles), kube.root_certificates)),
        server=kube.server,
    )


async def _if_allowed(kube: Kube, kind: str, namespace: str, name: str) -> Json:
    try:
        return await kube.get(kind, namespace, name) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return {}


def _digests(bundle: str) -> str:
    """A digest of each certificate, since a bundle holds both the old and the new one during a rotation."""
    bodies = ("".join(body.split()) for body in _CERTIFICATE.findall(bundle))
    return ",".join(sorted({hashlib.sha256(body.encode()).hexdigest()[:16] for body in bodies}))
