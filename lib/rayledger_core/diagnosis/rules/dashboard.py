"""A head that is ready and does not answer."""

from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive, inferred, seen
from rayledger_core.diagnosis.text import brief, clock, kubectl, sentence
from rayledger_core.ray import specs

KIND = "DashboardUnreachable"
ANSWERS = 45


def unreachable(site: ClusterContext) -> Findings:
    probe, failing, up = site.probe, site.history.failing, site.head_up_since
    if up is None or site.head is None or any(each.kind == KIND for each in site.case.shared):
        return
    if probe is None:
        yield from (Inconclusive(KIND), Inconclusive("VersionSkew", "api"))
        return
    turned_off = specs.string(specs.head(site.cluster.spec), "rayStartParams", "include-dashboard").lower() == "false"
    if not failing or probe.answer.failure not in ("unreachable", "timeout", "error") or turned_off:
        return
    if not (site.timer.passed(up, ANSWERS) and site.timer.watched(failing.at, ANSWERS)):
        return
    message = brief(probe.answer.message) or probe.answer.failure
    too_old = probe.answer.failure == "error" and "404" in message and site.case.is_service
    route = "through the API server's proxy" if probe.answer.route == "proxy" else "at its pod address"
    yield Finding(
        kind="VersionSkew" if too_old else KIND,
        detail="api" if too_old else "",
        since=max(up, failing.at),
        summary="This Ray lacks the Serve API that the operator uses."
        if too_old
        else sentence(f"The head is ready, but its dashboard does not answer: {brief(message, 120)}"),
        impact=(
            inferred("The state of Ray is unknown. Apps may be serving, but an operator cannot deploy or heal them."),
        ),
        cause=(
            seen(
                sentence(f"Calls to {site.head.name} {route} have failed since {clock(failing.at)}: {message}"), probe
            ),
        ),
        unknown=() if too_old else ("Whether the dashboard hangs, or only the way to it is closed.",),
        remedy="Use an image with Ray 2.8 or later and ray[serve]."
        if too_old
        else "Ask the dashboard from inside the pod. If it answers there, look for a NetworkPolicy or a service mesh.",
        command=kubectl("exec", site.head.ref, "--", _ask(site)),
        prevention="" if too_old else "Keep dashboard-host at 0.0.0.0, and keep work off the head.",
        affected=(site.cluster.ref, site.head.ref),
    )


def _ask(site: ClusterContext) -> str:
    port = specs.port_param(specs.head(site.cluster.spec), "dashboard-port", 8265)
    call = f"urlopen('http://localhost:{port}/api/gcs_healthz', timeout=5).read()"
    return f'python -c "from urllib.request import urlopen; print({call})"'
