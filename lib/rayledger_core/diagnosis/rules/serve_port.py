"""Serve listens where the pods' probes and Services do not look for it."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.serve_address import ServeAddress, serve_address
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.ray.serve_config import FIELD

SERVE_PORT_MISMATCH = IncidentKind(
    "ServePortMismatch", explains=("ServiceMisrouted", "ProbeFault", "IdleWorkerNotReady"), may_quote_logs=False
)


SETTLE_SECONDS = 10


@SERVE_PORT_MISMATCH.cluster_rule(priority=25)
def serve_port_mismatch(cluster: ClusterContext) -> Findings:
    if not cluster.owner.is_service:
        return
    if cluster.serve is None:
        yield Inconclusive(SERVE_PORT_MISMATCH)
        return
    address = serve_address(cluster)
    if address is None or address.reachable:
        return
    since = min(
        (app.serving_since or app.changed.at for app in cluster.history.apps.values()), default=cluster.obj.created
    )
    if not (cluster.owner.is_open(SERVE_PORT_MISMATCH.name) or cluster.timer.observed_for(since, SETTLE_SECONDS)):
        return
    listens = f"{address.host} only" if address.loopback else f"port {address.port}"
    but = "so nothing outside the pod reaches it" if address.loopback else f"but the head declares {address.declared}"
    outage = cluster.outage
    yield Finding(
        kind=SERVE_PORT_MISMATCH,
        role=CausalRole.TRIGGER if outage and not outage.apps else CausalRole.UNRELATED,
        since=since,
        summary=f"Serve listens on {listens}, {but}.",
        impact=(inferred(f"The apps run on {cluster.name}, but no request can reach them.", cluster.probe),),
        cause=(
            seen(f"Serve's proxy listens on {listens}.", address.evidence)
            if address.observed
            else inferred(f"By {FIELD}.http_options and Ray's defaults, Serve listens on {listens}.", address.evidence),
            seen(
                f"The operator checks the proxy at the pod's address on its `serve` port, {address.declared}, "
                "and sends requests there.",
                cluster.obj,
            ),
            inferred("So the head does not count as serving, and the serve Service gets no endpoint from it."),
        ),
        stuck=(inferred("Serve takes its host and port only when it starts, so waiting will not help."),),
        ruled_out=("a fault in the apps",),
        remedy=_remedy(address),
        command=kubectl("edit", cluster.owner.ref),
        prevention="Run `rayledger check -f` on the manifest before applying it.",
        affected=(cluster.ref,),
        cuts_route=cluster.active or cluster.owner.active is None,
    )


def _remedy(address: ServeAddress) -> str:
    restart = "Serve reads that only when it starts, so change the head's template too, which makes a new cluster."
    if address.loopback:
        return f"Set http_options.host to 0.0.0.0 in {FIELD}. {restart}"
    return (
        f"Set the containerPort named `serve` to {address.port} in the pod templates, which makes a new cluster. "
        f"Or set http_options.port to {address.declared} in {FIELD}. {restart}"
    )
