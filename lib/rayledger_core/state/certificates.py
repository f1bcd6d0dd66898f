"""What cert-manager says of a cluster's certificates, and what its pods hold, for the planner and the rules alike."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.kube import nested
from rayledger_core.kube.text import brief
from rayledger_core.kube.timestamps import parse_time
from rayledger_core.ray import labels, tls
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import Container, KubeObject, Pod, RayCluster, StatusCondition

EXPIRY_NOTICE = timedelta(days=14)
"""A certificate is renewed 15 days before its end, so a pod that is replaced after this notice gets the new one."""
REFRESH = timedelta(minutes=2)
"""How long the kubelet can take to refresh a Secret's volume."""


@dataclass(frozen=True)
class Certificate:
    obj: KubeObject

    @property
    def addresses(self) -> list[str]:
        return [each for each in nested.sequence(self.obj.spec, "ipAddresses") if isinstance(each, str)]

    @property
    def not_before(self) -> datetime | None:
        return nested.timestamp(self.obj.status, "notBefore")

    @property
    def not_after(self) -> datetime | None:
        """Of what its Secret holds. None if that is nothing."""
        return nested.timestamp(self.obj.status, "notAfter")

    @property
    def renewal_time(self) -> datetime | None:
        return nested.timestamp(self.obj.status, "renewalTime")

    @property
    def answered(self) -> bool:
        """Whether cert-manager has seen its present spec."""
        return self.obj.condition("Ready").observed_generation == self.obj.generation

    @property
    def issued(self) -> bool:
        """Whether its Secret holds what its present spec asks for."""
        return self.answered and self.obj.holds("Ready")

    @property
    def issuing(self) -> bool:
        return not self.answered or (self.obj.holds("Issuing") and not self.issued)


def of(objects: Cache, cluster: RayCluster, role: str) -> Certificate | None:
    found = _owned(objects, cluster, "Certificate", tls.certificate(cluster.name, role))
    return Certificate(found) if found else None


def _owned(objects: Cache, cluster: RayCluster, kind: str, name: str) -> KubeObject | None:
    found = objects.named(kind, cluster.namespace, name)
    return found if found and objects.is_made_for(found, cluster) else None


def role_of(pod: Pod) -> str:
    return labels.HEAD if pod.is_head else labels.WORKER


def wait_container(pod: Pod) -> Container | None:
    """Both operators give it to every pod that uses TLS, and to no other."""
    return next((each for each in pod.init_containers if each.name == tls.WAIT_CONTAINER), None)


def uses_tls(pod: Pod) -> bool:
    return wait_container(pod) is not None


@dataclass(frozen=True)
class Obstacle:
    """The first link in the chain from the self-signed Issuer to a certificate that is not ready."""

    kind: str
    name: str
    obj: KubeObject | None
    said: StatusCondition | None = None
    """None if cert-manager has not answered for its present spec."""

    def __str__(self) -> str:
        what = f"{self.kind.lower()}/{self.name}"
        if self.obj is None:
            return f"{what} does not exist"
        if self.said is None:
            return f"cert-manager has not answered for {what}"
        return f"cert-manager says of {what}: {self.said.reason}: {brief(self.said.message)}"


def obstacle(objects: Cache, cluster: RayCluster, role: str) -> Obstacle | None:
    """What keeps the certificate of the head or of the workers from being issued. None if it is."""
    if (leaf := of(objects, cluster, role)) and leaf.issued:
        return None
    chain = (
        ("Issuer", tls.self_signed_issuer(cluster.name)),
        ("Certificate", tls.certificate(cluster.name, tls.AUTHORITY)),
        ("Issuer", tls.ca_issuer(cluster.name)),
        ("Certificate", tls.certificate(cluster.name, role)),
    )
    for kind, name in chain:
        obj = _owned(objects, cluster, kind, name)
        if obj is None or obj.condition("Ready").observed_generation != obj.generation:
            return Obstacle(kind, name, obj)
        if not obj.holds("Ready"):
            # `Ready` says why it needs issuing, and a false `Issuing` why that has failed.
            failure = obj.condition("Issuing")
            return Obstacle(kind, name, obj, failure if failure.status == "False" else obj.condition("Ready"))
    return None


def expiry(objects: Cache, cluster: RayCluster, pod: Pod) -> datetime | None:
    """The earliest time at which the certificate can expire that Ray read when it started in this pod."""
    started, certificate = pod.ray and pod.ray.running_since, of(objects, cluster, role_of(pod))
    if not (started and certificate and uses_tls(pod) and certificate.not_before and certificate.not_after):
        return None
    if started >= certificate.not_before + REFRESH:
        return certificate.not_after
    # Its first certificate was issued for its address, and any that a restart read was not yet due for renewal.
    first = parse_time(pod.annotations.get(tls.EXPIRES))
    first = first or pod.created + (certificate.not_after - certificate.not_before)
    least_left = certificate.not_after - (certificate.renewal_time or certificate.not_after)
    return min(certificate.not_after, max(first, started + least_left))


def expiries(objects: Cache, cluster: RayCluster) -> list[tuple[datetime, Pod]]:
    """Of the pods that are meant to go on running, the earliest first."""
    if of(objects, cluster, labels.HEAD) is None:
        return []
    pods = (pod for pod in objects.pods(cluster) if not (pod.deleted_at or pod.dead))
    return sorted(((at, pod) for pod in pods if (at := expiry(objects, cluster, pod))), key=lambda each: each[0])
