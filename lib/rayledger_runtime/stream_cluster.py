"""Keeps a service from reading or writing the stream of another Kubernetes cluster."""

from functools import partial

from nats.js.errors import NotFoundError

from rayledger_proto.base import Model, Payload
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_runtime.bus import Bus, until_answered
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube
from rayledger_runtime.kube.identity import identify_with_retry
from rayledger_runtime.settings import Settings

SUBJECT = "cluster"
"""Stored with the heartbeats, because finding a snapshot's first event would mean reading the whole stream."""


class _Record(Model):
    stream: int
    """The stream's creation time. The record does not apply to a stream that replaces it."""
    cluster: KubeCluster


async def require_own_stream(bus: Bus, kube: Kube, settings: Settings) -> KubeCluster:
    """Returns this process's cluster, waiting for both servers. Raises UserError if the stream is of another."""
    cluster = await identify_with_retry(kube, settings)
    await until_answered(bus, "read the stream's cluster", partial(_check, bus, cluster))
    return cluster


async def claim_stream(bus: Bus, cluster: KubeCluster) -> None:
    """Records the stream's cluster, unless it belongs to another. The watcher calls this before each snapshot."""

    async def claim() -> None:
        if (record := await _check(bus, cluster)) is not None:
            await bus.add_heartbeat_stream()
            await bus.jetstream.publish(bus.subjects.heartbeat(SUBJECT), record.model_dump_json().encode())

    await until_answered(bus, "record the stream's cluster", claim)


def require_own_snapshot(data: Payload, cluster: KubeCluster) -> None:
    """Checks each event that is read, since a watcher of another cluster may start later on an empty stream."""
    if isinstance(data, SnapshotBegan) and data.cluster and data.cluster.differs_from(cluster):
        raise _wrong_cluster(data.cluster, cluster)


async def _check(bus: Bus, cluster: KubeCluster) -> _Record | None:
    """Returns the record to save, or None if the saved one is up to date."""
    wanted = _Record(stream=(await bus.stream()).created, cluster=cluster)
    try:
        message = await bus.message(bus.subjects.heartbeat_stream, subject=bus.subjects.heartbeat(SUBJECT))
    except NotFoundError:
        return wanted
    saved = _Record.model_validate_json(message.data or b"")
    if saved.stream != wanted.stream:
        return wanted
    if saved.cluster.differs_from(cluster):
        raise _wrong_cluster(saved.cluster, cluster)
    # An account with fewer rights learns less about the cluster, so what is already known is kept.
    known = saved.cluster.model_copy(update=cluster.model_dump(exclude_defaults=True))
    return None if known == saved.cluster else _Record(stream=wanted.stream, cluster=known)


def _wrong_cluster(theirs: KubeCluster, ours: KubeCluster) -> UserError:
    return UserError(
        f"the NATS stream holds events of the Kubernetes cluster {_in_full(theirs)}, but this process is connected to "
        f"{_in_full(ours)}",
        "pass that cluster's --context, or give this one its own --data-dir or --installation",
    )


def _in_full(cluster: KubeCluster) -> str:
    """The name and something unique, since a recreated cluster keeps its name, and often its address."""
    identity = f"UID {cluster.uid}" if cluster.uid else f"CA {cluster.ca}" if cluster.ca else cluster.server
    return f"{cluster} ({identity})"
