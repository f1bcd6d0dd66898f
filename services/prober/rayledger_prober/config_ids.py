"""Maps the plain Serve config id that Ray reports, which no event may hold, to the keyed id that the view has."""

from rayledger_core.kube import nested
from rayledger_core.ray import keyed_digests
from rayledger_core.state import View
from rayledger_proto.base import Json, Ref
from rayledger_runtime.kube import ApiError, Kube

OTHER = "other"
"""Stands for any id that the cluster's record does not hold."""


class ConfigIds:
    def __init__(self, kube: Kube, cluster: Ref, view: View) -> None:
        self._kube, self._cluster, self._view = kube, cluster, view
        self._plain: dict[int, str] = {}
        """Plain ids by attempt, as last read from the live RayCluster."""
        self._read_for: dict[int, str] = {}
        self._sent: dict[int, str] = {}
        """The keyed id of the last submission, which the view may not show yet."""

    def sending(self, attempt: int, keyed: str, live: Json) -> None:
        self._plain |= keyed_digests.config_ids(live)
        self._sent = {attempt: keyed}

    async def keyed_id(self, details: Json) -> str | None:
        """The keyed id of the config that Serve's reply says is applied."""
        if not (applied := nested.string(details, "applied_config_id")):
            return None
        cluster = self._view.objects.get(self._cluster.uid)
        recorded = keyed_digests.config_ids(cluster.body) if cluster else {}
        if max(recorded, default=0) >= max(self._sent, default=0):
            self._sent = {}
        if recorded.items() - self._read_for.items():
            await self._read(recorded)
        known = recorded | self._sent
        return next((keyed for attempt, keyed in known.items() if self._plain.get(attempt) == applied), OTHER)

    async def _read(self, recorded: dict[int, str]) -> None:
        try:
            live = await self._kube.get("RayCluster", self._cluster.namespace, self._cluster.name)
        except ApiError:
            return  # The next probe asks again. Nothing is sent meanwhile without a look at the same object.
        kept = {attempt: plain for attempt, plain in self._plain.items() if attempt in recorded}
        self._plain, self._read_for = kept | keyed_digests.config_ids(live or {}), recorded
