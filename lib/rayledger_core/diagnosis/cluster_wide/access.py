"""We cannot reach the heads. That is one fault of ours, not one in each cluster."""

from rayledger_core.diagnosis.cluster_wide.context import GlobalContext, named
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive, inferred, seen
from rayledger_core.diagnosis.rules.dashboard import ANSWERS, KIND
from rayledger_core.diagnosis.text import brief, counted, sentence, some
from rayledger_core.state import KubeObject


def heads_unreachable(fleet: GlobalContext) -> Findings:
    view = fleet.view
    failing = fleet.existing(view.history.flagged("unreachable"))
    probes = {cluster: probe for cluster in failing if (probe := view.probe(cluster))}
    forbidden = [cluster for cluster, probe in probes.items() if probe.answer.failure == "proxy-forbidden"]
    clusters = forbidden or _all_silent(fleet, list(probes))
    if not clusters:
        if len(probes) < len(failing):
            yield Inconclusive(KIND)
        return
    owners, probe = fleet.tops(clusters), probes[clusters[0]]
    marks = filter(None, (view.history.of(cluster.uid).failing for cluster in clusters))
    how = "may not use the API server's proxy to reach" if forbidden else "cannot reach"
    yield Finding(
        kind=KIND,
        owner=owners[0].ref,
        since=min((mark.at for mark in marks), default=probe.at),
        summary=f"rayledger {how} {counted(len(clusters), 'Ray head')}.",
        impact=(inferred(f"No workload is harmed, but Ray's own state is unknown for {some(named(owners), 6)}."),),
        cause=(
            seen(
                sentence(
                    f"Asking {probe.answer.head.name} gave: {brief(probe.answer.message) or probe.answer.failure}"
                ),
                probe,
            ),
        ),
        remedy="Grant `get` on pods/proxy, or run rayledger inside the cluster."
        if forbidden
        else "Open the heads' dashboard port to rayledger, or from outside the cluster, to the API server.",
        command="rayledger doctor",
        affected=tuple(each.ref for each in owners),
    )


def _all_silent(fleet: GlobalContext, failing: list[KubeObject]) -> list[KubeObject]:
    """Several ready heads that have long been silent, while none answers."""
    view = fleet.view
    if len(failing) < 2 or any(probe.answer.failure in (None, "unauthorized") for probe in view.probes.values()):
        return []
    ready = [cluster for cluster in failing if (head := view.objects.head(cluster)) and head.ready]
    marks = [mark for cluster in ready if (mark := view.history.of(cluster.uid).failing)]
    return ready if len(marks) > 1 and fleet.timer.watched(min(mark.at for mark in marks), ANSWERS) else []
