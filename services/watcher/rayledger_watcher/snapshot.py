"""Lists everything that is watched."""

import uuid
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace

from rayledger_proto.base import Payload
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_runtime import rights
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import RESOURCES, ApiError, Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.observer import Observer
from rayledger_watcher.sources import OPERATOR, Source, sources


class Snapshot:
    def __init__(self, kube: Kube, settings: Settings, observer: Observer) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.versions: dict[Source, str] = {}
        """Where to watch each source from."""
        self._kube, self._settings, self._observer = kube, settings, observer
        self._counts: Counter[str] = Counter()
        self._unseen: dict[str, str] = {}

    async def take(self, reason: str) -> AsyncIterator[list[Payload]]:
        """Yields batches, each to be published before the next. Nothing is listed until the begin mark has been."""
        yield [SnapshotBegan(snapshot=self.id, reason=reason, namespaces=tuple(self._settings.namespace))]
        for source in sources(self._settings):
            async for batch in self._list(source):
                yield batch
        yield [SnapshotEnded(snapshot=self.id, counts=dict(self._counts), unseen=self._unseen)]

    async def _list(self, source: Source) -> AsyncIterator[list[Payload]]:
        try:
            async for items, version in self._kube.pages(source.kind, source.namespace, **source.selectors):
                batch: list[Payload] = [each for item in items for each in self._observer.observe("listed", item)]
                self._counts[source.kind] += len(batch)
                self.versions[source] = version
                yield batch
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            if source.required:
                raise refusal(source, error, "list") from None
            if source.name == OPERATOR and not source.namespace and self._settings.namespace:
                async for batch in self._list_nearby(source):
                    yield batch
            else:
                self._unseen[source.name or source.kind] = str(refusal(source, error, "list")).partition(";")[0]

    async def _list_nearby(self, source: Source) -> AsyncIterator[list[Payload]]:
        """With namespaced Roles, KubeRay can still be seen if it runs in one of those namespaces, or in its own."""
        before = self._counts[source.kind]
        for namespace in sorted({*self._settings.namespace, self._settings.kuberay_namespace}):
            async for batch in self._list(replace(source, namespace=namespace)):
                yield batch
        if self._counts[source.kind] > before:
            self._unseen.pop(OPERATOR, None)


def refusal(source: Source, error: ApiError, verb: str) -> UserError:
    if error.status == 403:
        return rights.refusal([rights.Right(verb, source.kind)], source.namespace)
    return UserError(
        f"the cluster does not serve {RESOURCES[source.kind]} at version v1; "
        "install KubeRay's CRDs, or ours with `rayledger crds | kubectl apply -f -`"
    )
