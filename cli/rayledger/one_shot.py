"""`why` with no store: lists the cluster and probes its heads once, with the watcher's and the prober's own code."""

import asyncio
from collections.abc import Iterable

from pydantic import ValidationError

from rayledger import options
from rayledger_core.state import KubeObject, View
from rayledger_prober.one_shot import inspect_once, probe_once
from rayledger_proto.base import Payload, Position
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_proto.policy import Policy
from rayledger_query.lookup import parse_kind_and_name
from rayledger_query.why import Explanation, explain_without_history
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.one_shot import list_once


def explain_from_cluster(
    words: list[str], namespace: str | None, context: str | None, *, logs: bool, tokens: bool
) -> Explanation:
    try:
        names = options.namespaces(namespace)
        settings = Settings(mode="observe", namespace=names, context=context, capture_logs=logs, read_tokens=tokens)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}") from None
    return asyncio.run(_explain(settings, *parse_kind_and_name(words)))


async def _explain(settings: Settings, kind: str, name: str) -> Explanation:
    view = View()
    async with Kube.connect(settings.context) as kube:
        _apply(view, listed := await list_once(kube, settings))
        named = next((each.cluster for each in listed if isinstance(each, SnapshotBegan)), None)
        cluster = named or KubeCluster(name=settings.cluster_name or kube.cluster_name, server=kube.server)
        obj = _find(view, settings, cluster, kind, name)
        _apply(view, await probe_once(kube, settings, view))
        _apply(view, await inspect_once(kube, settings, view, obj))
    policy = Policy(capture_logs=settings.capture_logs, read_tokens=settings.read_tokens)
    return explain_without_history(view, obj, now(), policy, cluster)


def _apply(view: View, payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        position = Position(0, view.position.sequence + 1)
        view.apply(Stored(position, wrap(payload, id=str(position), source="/rayledger/why", time=now())))


def _find(view: View, settings: Settings, cluster: KubeCluster, kind: str, name: str) -> KubeObject:
    candidates = view.objects.of_kind(kind)
    found = [each for each in candidates if each.name == name]
    if len(found) > 1:
        namespaces = ", ".join(each.ref.namespace for each in found)
        raise UserError(f"{found[0].ref} is in several namespaces", f"pass one of {namespaces} as -n")
    if not found:
        where = f" in {', '.join(settings.namespace)}" if settings.namespace else ""
        raise UserError(
            f"the cluster {cluster} has no {kind.lower()}/{name}{where}, and there is no store to ask",
            f"there is {', '.join(each.name for each in candidates[:5])}" if candidates else "",
        )
    return found[0]
