"""A snapshot: everything that is watched, between a begin mark and an end mark that names what was refused."""

import asyncio
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from rayledger_core.ray.kinds import KINDS
from rayledger_proto.observations import KubeCluster, SnapshotBegan, SnapshotEnded
from rayledger_runtime import rights
from rayledger_runtime.errors import UserError
from rayledger_runtime.settings import Settings
from rayledger_watcher.reflector import Lister, WatchContext, WatchRefused
from rayledger_watcher.watch_specs import OPERATOR, WatchSpec, stages


class Snapshot:
    def __init__(
        self, settings: Settings, context: WatchContext, make_lister: Callable[[WatchSpec, WatchContext], Lister]
    ) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.refused: dict[WatchSpec, WatchRefused] = {}
        self._settings, self._context, self._make_lister = settings, context, make_lister
        self._counts: Counter[str] = Counter()
        self._operator_refusal = ""
        self._operator_found = False

    @asynccontextmanager
    async def listed(self, reason: str, cluster: KubeCluster | None) -> AsyncIterator[None]:
        """Publishes all but the end mark. The watches that it starts run until the caller is cancelled."""
        outbox, namespaces = self._context.outbox, tuple(self._settings.namespace)
        outbox.put(SnapshotBegan(snapshot=self.id, reason=reason, namespaces=namespaces, cluster=cluster))
        # Nothing is listed until the begin mark has been published.
        await outbox.flush()
        in_order = stages(self._settings)
        self._context.progress.restart(spec for stage in in_order for spec in stage)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                lists: list[asyncio.Task[None]] = []
                for stage in in_order:
                    lists += [self._tasks.create_task(self._list(spec, tuple(lists))) for spec in stage]
                await asyncio.wait(lists)
                yield
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _list(self, spec: WatchSpec, earlier: Sequence[asyncio.Task[None]]) -> None:
        lister = self._make_lister(spec, self._context)
        try:
            await lister.start(self._tasks)
        except WatchRefused as refused:
            self.refused[spec], fallbacks = refused, self._fallbacks(spec)
            # While every namespace is refused, the watch stays tracked, so that its proof goes stale.
            self._context.progress.replace(spec, [spec] if spec.required and self.all_namespaces_refused else fallbacks)
            if fallbacks:
                await asyncio.wait([self._tasks.create_task(self._list(each, earlier)) for each in fallbacks])
            elif spec.for_operator:
                self._operator_refusal = _describe(spec, refused, where=not spec.namespace)
            return
        if earlier:
            await asyncio.wait(earlier)
        await lister.publish_list()
        self._counts[spec.kind] += lister.count
        self._operator_found |= spec.for_operator and lister.count > 0

    def _fallbacks(self, spec: WatchSpec) -> list[WatchSpec]:
        """If the cluster-wide watch for KubeRay is refused, it is sought in our namespaces and in its own."""
        if not spec.for_operator or spec.namespace or not self._settings.namespace:
            return []
        namespaces = sorted({*self._settings.namespace, self._settings.kuberay_namespace})
        return [replace(spec, namespace=namespace) for namespace in namespaces]

    @property
    def all_namespaces_refused(self) -> bool:
        return {spec.namespace for spec in self._required_refused()} == set(self._settings.namespace or [""])

    def refusal(self) -> UserError | None:
        """The error for the first required watch that was refused, if any was."""
        if not (required := self._required_refused()):
            return None
        spec, refused = required[0], self.refused[required[0]]
        if refused.status == 403:
            return rights.refusal([rights.PolicyRule(refused.verb, spec.kind)], spec.namespace)
        remedy = "install KubeRay's CRDs, or ours with `rayledger crds | kubectl apply -f -`"
        return UserError(_describe(spec, refused), remedy)

    def worth_retrying(self) -> dict[WatchSpec, WatchRefused]:
        """The refused watches. A kind that the cluster does not serve is asked for in one namespace only."""
        absent = {spec.kind: spec for spec, refused in self.refused.items() if refused.status == 404 and spec.add_on}
        return {spec: refused for spec, refused in self.refused.items() if absent.get(spec.kind, spec) is spec}

    def end_mark(self) -> SnapshotEnded:
        unseen: dict[str, str] = {}
        unseen_in: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for spec, refused in self.refused.items():
            if not spec.for_operator:
                unseen_in[spec.namespace][spec.kind] = _describe(spec, refused)
                if spec.kind not in self._counts:
                    unseen[spec.kind] = _describe(spec, refused, where=not spec.namespace)
        if self._operator_refusal and not self._operator_found:
            unseen[OPERATOR] = self._operator_refusal
        lost = {each.namespace: _describe(each, self.refused[each]) for each in reversed(self._required_refused())}
        # Sorted, so that a kind's highest status comes last.
        statuses = dict(sorted((spec.kind, refused.status) for spec, refused in self.refused.items() if spec.add_on))
        return SnapshotEnded(
            snapshot=self.id,
            counts=dict(self._counts),
            unseen=unseen,
            unseen_in=unseen_in,
            lost_namespaces=lost,
            refusals=statuses,
        )

    def _required_refused(self) -> list[WatchSpec]:
        """Sorted, so that what is reported does not depend on which reply came first."""
        return sorted((each for each in self.refused if each.required), key=lambda each: (each.kind, each.namespace))


def _describe(spec: WatchSpec, refused: WatchRefused, *, where: bool = True) -> str:
    if refused.status == 404:
        kind = KINDS[spec.kind]
        return f"the cluster does not serve {kind.resource} at version {kind.api_version.rpartition('/')[2]}"
    if refused.status != 403:
        return f"the API server fails to {refused.verb} {KINDS[spec.kind].resource} (HTTP {refused.status})"
    place = f" {rights.where(spec.namespace)}" if where else ""
    return f"this account may not {rights.PolicyRule(refused.verb, spec.kind)}{place}"
