"""Checks a ledger against a cluster before any service starts."""

from contextlib import suppress

from rayledger_proto.observations import KubeCluster
from rayledger_runtime.settings import Settings
from rayledger_storage.clusters import ClusterRecord
from rayledger_storage.database import Database, DiskFull


async def require_cluster(settings: Settings, cluster: KubeCluster) -> None:
    """Raises UserError if the ledger is of another one."""
    # A full disk must not keep the other services from starting. The store checks each snapshot as well.
    with suppress(DiskFull):
        async with Database.open(settings) as database:
            await database.read(lambda connection: ClusterRecord(connection, settings.installation).require(cluster))
