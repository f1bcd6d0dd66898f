"""Lists everything that is watched, and finds out what cannot be seen."""

import asyncio
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from rayledger_proto.observations import KubeCluster, SnapshotBegan, SnapshotEnded
from rayledger_runtime import rights
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import RESOURCES
from rayledger_runtime.settings import Settings
from rayledger_watcher.reflector import Context, Lister, Refused
from rayledger_watcher.watch_specs import OPERATOR, WatchSpec, stages


class Snapshot:
    def __init__(self, settings: Settings, context: Context, make: Callable[[WatchSpec, Context], Lister]) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.refused: dict[WatchSpec, Refused] = {}
        self._settings, self._context, self._make = settings, context, make
        self._counts: Counter[str] = Counter()
        self._operator_unseen = ""
        self._operator_found = False

    @asynccontextmanager
    async def listed(self, reason: str, cluster: KubeCluster | None) -> AsyncIterator[None]:
        """Publishes all but the end mark. The watches that it starts run until the caller is cancelled."""
        outbox, namespaces = self._context.outbox, tuple(self._settings.namespace)
        outbox.put(SnapshotBegan(snapshot=self.id, reason=reason, namespaces=namespaces, cluster=cluster))
        # Nothing is listed until the begin mark has been published.
        await outbox.flush()
        in_order = stages(self._settings)
        self._context.sight.restart(source for stage in in_order for source in stage)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                lists: list[asyncio.Task[None]] = []
                for stage in in_order:
                    lists += [self._tasks.create_task(self._list(source, tuple(lists))) for source in stage]
                await asyncio.wait(lists)
                yield
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _list(self, source: WatchSpec, earlier: Sequence[asyncio.Task[None]]) -> None:
        lister = self._make(source, self._context)
        try:
            await lister.start(self._tasks)
        except Refused as refused:
            self.refused[source], nearby = refused, self._nearby(source)
            # While nothing can be seen, the source stays and its proof grows old.
            self._context.sight.replace(source, [source] if source.required and self.sees_nothing else nearby)
            if nearby:
                await asyncio.wait([self._tasks.create_task(self._list(each, earlier)) for each in nearby])
            elif source.name == OPERATOR:
                self._operator_unseen = _problem(source, refused, where=not source.namespace)
            return
        if earlier:
            await asyncio.wait(earlier)
        await lister.publish_list()
        self._counts[source.kind] += lister.count
        self._operator_found |= source.name == OPERATOR and lister.count > 0

    def _nearby(self, source: WatchSpec) -> list[WatchSpec]:
        """With namespaced Roles, KubeRay can still be seen if it runs in one of those namespaces, or in its own."""
        if source.name != OPERATOR or source.namespace or not self._settings.namespace:
            return []
        namespaces = sorted({*self._settings.namespace, self._settings.kuberay_namespace})
        return [replace(source, namespace=namespace) for namespace in namespaces]

    @property
    def sees_nothing(self) -> bool:
        return {source.namespace for source in self._required_refused()} == set(self._settings.namespace or [""])

    def refusal(self) -> UserError | None:
        """Why a namespace cannot be seen, if one cannot."""
        if not (required := self._required_refused()):
            return None
        source, refused = required[0], self.refused[required[0]]
        if refused.status == 403:
            return rights.refusal([rights.PolicyRule(refused.verb, source.kind)], source.namespace)
        remedy = "install KubeRay's CRDs, or ours with `rayledger crds | kubectl apply -f -`"
        return UserError(f"{_problem(source, refused)}; {remedy}")

    def ending(self) -> SnapshotEnded:
        unseen: dict[str, str] = {}
        unseen_in: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for source, refused in self.refused.items():
            if not source.name:
                unseen_in[source.namespace][source.kind] = _problem(source, refused)
                if source.kind not in self._counts:
                    unseen[source.kind] = _problem(source, refused, where=not source.namespace)
        if self._operator_unseen and not self._operator_found:
            unseen[OPERATOR] = self._operator_unseen
        lost = {each.namespace: _problem(each, self.refused[each]) for each in reversed(self._required_refused())}
        return SnapshotEnded(
            snapshot=self.id, counts=dict(self._counts), unseen=unseen, unseen_in=unseen_in, lost_namespaces=lost
        )

    def _required_refused(self) -> list[WatchSpec]:
        """Sorted, so that what is reported does not depend on which reply came first."""
        return sorted((each for each in self.refused if each.required), key=lambda each: (each.kind, each.namespace))


def _problem(source: WatchSpec, refused: Refused, *, where: bool = True) -> str:
    if refused.status == 404:
        return f"the cluster does not serve {RESOURCES[source.kind]} at version v1"
    place = f" {rights.where(source.namespace)}" if where else ""
    return f"this account may not {rights.PolicyRule(refused.verb, source.kind)}{place}"
