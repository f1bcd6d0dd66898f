"""Where Serve's proxy listens on a cluster, and where its operator expects it to."""

from contextlib import suppress
from dataclasses import dataclass

from rayledger_core.diagnosis.claims import Evidence
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.requests import Requests
from rayledger_core.kube import nested
from rayledger_core.ray import labels, serve_config
from rayledger_core.ray.model.cluster import SERVE_PORT

LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class ServeAddress:
    host: str
    port: int
    declared: int
    evidence: Evidence
    observed: bool
    """Whether Ray gave the address. If not, it is taken from the spec."""

    @property
    def loopback(self) -> bool:
        return self.host in LOOPBACK

    @property
    def reachable(self) -> bool:
        return self.port == self.declared and not self.loopback


def serve_address(cluster: ClusterContext) -> ServeAddress | None:
    """None until an app runs, and if the head or the requests show that Serve is reached wherever it listens."""
    head, declared = cluster.head, cluster.obj.spec.head.named_port("serve", SERVE_PORT)
    if not (head and cluster.probe and cluster.any_serving) or cluster.probe.answer.proxy_healthy:
        return None
    if head.labels.get(labels.SERVE) == "true" or Requests.of(cluster.owner).on(cluster.name).recent.figures.succeeded:
        return None
    if (reported := cluster.inspection.serve) and (options := reported.item.options).port:
        return ServeAddress(options.host, options.port, declared, reported, observed=True)
    # The spec is that of the newest cluster, and an edit does not move a proxy that runs.
    edit = cluster.owner.last_edit("serve")
    if cluster is not cluster.owner.clusters[-1] or (cluster.active and edit and edit.at > cluster.obj.created):
        return None
    with suppress(serve_config.ServeConfigError):
        document = serve_config.parse(cluster.owner.obj.spec.get("serveConfigV2")).document
        host = nested.string(document, "http_options", "host")
        port = nested.integer(document, "http_options", "port", default=SERVE_PORT)
        return ServeAddress(host, port, declared, cluster.owner.obj, observed=False)
    return None
