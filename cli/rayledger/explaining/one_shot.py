"""What `why` has to say with no store: one look at the cluster."""

import asyncio
from collections.abc import Iterable

from pydantic import ValidationError

from rayledger import options
from rayledger.explaining import incidents
from rayledger.explaining.answers import Answer
from rayledger.lookup import parse_target
from rayledger.sight import Trust
from rayledger.terminal import plain
from rayledger_core.diagnosis import review
from rayledger_core.diagnosis.cluster_wide.context import top
from rayledger_core.diagnosis.health import condition_of
from rayledger_core.state import KubeObject, View
from rayledger_prober.one_shot import probe_once
from rayledger_proto.base import Payload, Position
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_proto.policy import Policy
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.one_shot import list_once


def glance(target: list[str], namespace: str | None, context: str | None, logs: bool, tokens: bool) -> Answer:
    try:
        homes = options.namespaces(namespace)
        settings = Settings(mode="observe", namespace=homes, context=context, capture_logs=logs, read_tokens=tokens)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}") from None
    return asyncio.run(look(settings, *parse_target(target)))


async def look(settings: Settings, kind: str, name: str) -> Answer:
    view = View()
    async with Kube.connect(settings.context) as kube:
        _fold(view, listed := await list_once(kube, settings))
        named = next((each.cluster for each in listed if isinstance(each, SnapshotBegan)), None)
        cluster = named or KubeCluster(name=settings.cluster_name or kube.cluster_name, server=kube.server)
        obj = _find(view, settings, cluster, kind, name)
        _fold(view, await probe_once(kube, settings, view))
    return judge(view, obj, Policy(capture_logs=settings.capture_logs, read_tokens=settings.read_tokens), cluster)


def judge(view: View, obj: KubeObject, policy: Policy, cluster: KubeCluster | None = None) -> Answer:
    at, owner = now(), top(view, obj)
    found = (incident for _, incident in review(view, {owner.uid}, at, policy, glance=True).changes)
    told = incidents.by_urgency([each for each in found if incidents.concerns(each, {obj.uid, owner.uid})])
    condition = condition_of(view, owner, at, policy)
    return Answer(obj.ref, at, Trust(cluster, at), "one look, no history", condition, told, has_history=False)


def _fold(view: View, payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        position = Position(0, view.position.sequence + 1)
        view.apply(Stored(position, wrap(payload, id=str(position), source="/rayledger/why", time=now())))


def _find(view: View, settings: Settings, cluster: KubeCluster, kind: str, name: str) -> KubeObject:
    candidates = view.objects.of_kind(kind)
    found = [each for each in candidates if each.name == name]
    if len(found) > 1:
        homes = ", ".join(each.ref.namespace for each in found)
        raise UserError(f"{found[0].ref} is in several namespaces; pass one of {homes} as -n")
    if not found:
        where = f" in {', '.join(settings.namespace)}" if settings.namespace else ""
        others = f"; there is {', '.join(each.name for each in candidates[:5])}" if candidates else ""
        raise UserError(
            plain(f"the cluster {cluster} has no {kind.lower()}/{name}{where}, and there is no store to ask{others}")
        )
    return found[0]
