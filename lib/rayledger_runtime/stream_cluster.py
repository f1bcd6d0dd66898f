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
"""Kept beside the heartbeats, because a snapshot's first event cannot be found without reading the stream."""


class _Record(Model):
    stream: int
    """When the stream was made. The record says nothing about a later one."""
    cluster: KubeCluster


async def require_own_stream(bus: Bus, kube: Kube, settings: Settings) -> KubeCluster:
    """Returns this process's cluster, unless the stream's last snapshot is of another. Waits for both servers."""
    cluster = await identify_with_retry(kube, settings)
    await until_answered(bus, "read the stream's cluster", partial(_check, bus, cluster))
    return cluster


async def claim_stream(bus: Bus, cluster: KubeCluster) -> None:
    """For the watcher, before each snapshot. A stream that names no cluster is adopted."""

    async def claim() -> None:
        if (record := await _check(bus, cluster)) is not None:
            heartbeats = [bus.subjects.heartbeat("*")]
            await bus.add_stream(
                name=bus.subjects.heartbeat_stream, subjects=heartbeats, max_msgs_per_subject=1, max_bytes=1 << 20
            )
            await bus.jetstream.publish(bus.subjects.heartbeat(SUBJECT), record.model_dump_json().encode())

    await until_answered(bus, "record the stream's cluster", claim)


def require_own_snapshot(data: Payload, cluster: KubeCluster) -> None:
    """For each event that is read: a watcher of another cluster may start later, on an empty stream."""
    if isinstance(data, SnapshotBegan) and data.cluster and data.cluster.differs_from(cluster):
        raise _refusal(data.cluster, cluster)


async def _check(bus: Bus, cluster: KubeCluster) -> _Record | None:
    """Returns the record that the stream should have, or None if it has it."""
    wanted = _Record(stream=(await bus.stream()).created, cluster=cluster)
    try:
        message = await bus.message(bus.subjects.heartbeat_stream, subject=bus.subjects.heartbeat(SUBJECT))
    except NotFoundError:
        return wanted
    kept = _Record.model_validate_json(message.data or b"")
    if kept.stream != wanted.stream:
        return wanted
    if kept.cluster.differs_from(cluster):
        raise _refusal(kept.cluster, cluster)
    # An account with fewer rights learns less, which must not weaken the next comparison.
    known = kept.cluster.model_copy(update=cluster.model_dump(exclude_defaults=True))
    return None if known == kept.cluster else _Record(stream=wanted.stream, cluster=known)


def _refusal(theirs: KubeCluster, ours: KubeCluster) -> UserError:
    return UserError(
        f"the NATS stream holds events of the Kubernetes cluster {_in_full(theirs)}, but this process is connected to "
        f"{_in_full(ours)}; pass that cluster's --context, or give this one its own --data-dir or --installation"
    )


def _in_full(cluster: KubeCluster) -> str:
    """A cluster that was deleted and made again keeps its name, and often its address."""
    sign = f"UID {cluster.uid}" if cluster.uid else f"CA {cluster.ca}" if cluster.ca else cluster.server
    return f"{cluster} ({sign})"
