"""Which Kubernetes cluster an installation's ledger belongs to, and when that cluster was last seen."""

from datetime import datetime

from sqlalchemy import Connection, select
from sqlalchemy.dialects import postgresql, sqlite

from rayledger_proto.observations import KubeCluster
from rayledger_runtime.errors import UserError
from rayledger_storage.tables import clusters, from_micros, objects, to_micros


class OtherCluster(UserError):
    """The ledger belongs to another cluster. A snapshot of this one would make all its objects seem deleted."""

    def __init__(self, recorded: KubeCluster, other: KubeCluster) -> None:
        names = [str(recorded), str(other)]
        if names[0] == names[1]:
            names[1] = f"another cluster called {other}"
        super().__init__(
            f"the ledger is of the Kubernetes cluster {names[0]}, not of {names[1]}",
            "choose that cluster with --context, or give this one its own --data-dir, --database-url or --installation",
        )


class ClusterRecord:
    def __init__(self, connection: Connection, installation: str) -> None:
        self._connection = connection
        self._installation = installation

    def identity(self) -> KubeCluster | None:
        """Where no snapshot has named the cluster, its namespace kube-system may still have been recorded."""
        if saved := self._connection.scalar(select(clusters.c.identity).filter_by(installation=self._installation)):
            return KubeCluster.model_validate_json(saved)
        uid = self._connection.scalar(
            select(objects.c.uid)
            .filter_by(installation=self._installation, kind="Namespace", name="kube-system")
            .order_by(objects.c.observed.desc())
        )
        return KubeCluster(uid=uid) if uid else None

    def seen_at(self) -> datetime | None:
        micros = self._connection.scalar(select(clusters.c.seen_at).filter_by(installation=self._installation))
        return None if micros is None else from_micros(micros)

    def require(self, cluster: KubeCluster) -> KubeCluster:
        """Raises if the ledger belongs to another cluster. Returns the recorded identity merged with this one."""
        recorded = self.identity() or cluster
        if recorded.differs_from(cluster):
            raise OtherCluster(recorded, cluster)
        return recorded.model_copy(update=cluster.model_dump(exclude_defaults=True))

    def save_identity(self, cluster: KubeCluster) -> None:
        self._save(identity=self.require(cluster).model_dump_json())

    def save_seen_at(self, time: datetime) -> None:
        self._save(seen_at=to_micros(time))

    def _save(self, **columns: object) -> None:
        dialect = sqlite if self._connection.dialect.name == "sqlite" else postgresql
        insert = dialect.insert(clusters).values(installation=self._installation, **columns)
        self._connection.execute(insert.on_conflict_do_update(index_elements=["installation"], set_=columns))
