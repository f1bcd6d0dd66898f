"""What the watcher saw in Kubernetes."""

from typing import ClassVar, Literal

from rayledger_proto.base import Json, Model, Payload, Ref, Time


class ServeSummary(Model):
    """A RayService's `serveConfigV2`, as read before masking."""

    config_id: str = ""
    apps: tuple[str, ...] = ()
    error: str = ""
    """Why the config is invalid, beginning with the field at fault. It never quotes the config."""


class ObjectObserved(Payload):
    """A version of a Kubernetes object, or its deletion."""

    event_type: ClassVar[str] = "io.rayledger.observed.object.v1"
    topic: ClassVar[str] = "observed"

    change: Literal["listed", "added", "modified", "deleted"]
    """`listed` is part of a snapshot, and says nothing about when the object last changed."""
    ref: Ref
    version: str
    """Its resourceVersion."""
    owner_uid: str = ""
    """Its controller or, for a Kubernetes Event, the object that it is about."""
    manager: str = ""
    """The field manager that last wrote anything but its status."""
    annotators: dict[str, str] | None = None
    """The field manager that set each annotation by which people steer rayledger, such as `rayledger.io/abort`."""
    kuberay_wrote_at: Time | None = None
    """When KubeRay's field manager last changed it, status included, by the API server's clock."""
    body: Json
    """The object with secrets masked and without `managedFields`. Nodes and CRDs are cut down to what is used."""
    fingerprints: dict[str, str] = {}
    """Digests of parts of the unmasked spec."""
    serve: ServeSummary | None = None
    omitted: str = ""
    """If set, why `body` lacks its spec, and perhaps its status."""
    late: bool = False
    """Whether the watcher was catching up, so that the event's time is only when the change was noticed."""

    @property
    def about(self) -> Ref:
        return self.ref

    @property
    def parent_uid(self) -> str:
        return self.owner_uid


class KubeCluster(Model):
    """Which Kubernetes cluster was observed. What could not be learned is empty."""

    name: str = ""
    """A display name, from the kubeconfig or from --cluster-name."""
    uid: str = ""
    """The UID of the namespace kube-system, which lasts as long as the cluster."""
    ca: str = ""
    """Comma-separated digests of the cluster's root certificates, for accounts that may not read that namespace."""
    server: str = ""
    """The API server's address, as the watcher reached it."""

    def __str__(self) -> str:
        return self.name or self.uid or self.server

    def differs_from(self, other: "KubeCluster") -> bool:
        """Compares the most reliable field that both have. False if they have none in common."""
        if self.uid and other.uid:
            return self.uid != other.uid
        if self.ca and other.ca:
            # During a rotation, a bundle holds both the old certificate and the new one.
            ours, theirs = set(self.ca.split(",")), set(other.ca.split(","))
            return not (ours <= theirs or theirs <= ours)
        return bool(self.server and other.server) and self.server != other.server


class SnapshotBegan(Payload):
    """Starts a snapshot. An event for every watched object follows, from a fresh list."""

    event_type: ClassVar[str] = "io.rayledger.observed.snapshot-began.v1"
    topic: ClassVar[str] = "observed"

    snapshot: str
    reason: str
    namespaces: tuple[str, ...] = ()
    """Empty means all."""
    cluster: KubeCluster | None = None


class SnapshotEnded(Payload):
    """Ends a snapshot. An object that was not observed since it began is gone, unless its kind could not be listed."""

    event_type: ClassVar[str] = "io.rayledger.observed.snapshot-ended.v1"
    topic: ClassVar[str] = "observed"

    snapshot: str
    counts: dict[str, int]
    """Objects listed, by kind."""
    unseen: dict[str, str] = {}
    """The kinds that could not be listed and watched in any namespace, each with the reason."""
    unseen_in: dict[str, dict[str, str]] = {}
    """By namespace, the kinds that could not be listed and watched there. The empty name stands for the cluster."""
    lost_namespaces: dict[str, str] = {}
    """The namespaces in which a required kind could not be listed and watched, each with the reason."""
    refusals: dict[str, int] = {}
    """The HTTP status with which each unseen add-on kind was refused: 404 if the cluster lacks its CRD."""

    def hides(self, kind: str, namespace: str) -> bool:
        """Whether such an object may exist although it was not listed, by `unseen_in` and `lost_namespaces`."""
        return namespace in self.lost_namespaces or any(kind in self.unseen_in.get(at, ()) for at in (namespace, ""))
