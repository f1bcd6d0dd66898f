"""KubeRay is writing where we manage, so we have stopped."""

from rayledger_core.diagnosis.cluster_wide.context import GlobalContext
from rayledger_core.diagnosis.findings import Finding, Findings, seen
from rayledger_core.diagnosis.text import clock, some

KIND = "SecondOperator"
REMEDY = "Stop that KubeRay, or leave the namespace out of its --watch-namespace. Then restart rayledger's reconciler."


def second_operator(fleet: GlobalContext) -> Findings:
    if not (rivals := fleet.policy.rivals):
        return
    where = some([each.owner.namespace for each in rivals], 6)
    yield Finding(
        kind=KIND,
        owner=rivals[0].owner,
        severity="critical",
        since=rivals[0].at,
        summary=f"KubeRay is acting beside rayledger, which has stood down in {where}.",
        impact=(seen(f"Pods run on, but rayledger scales, heals and deploys nothing in {where}."),),
        cause=tuple(
            seen(f"KubeRay wrote {each.written} in {each.written.namespace} at {clock(each.at)}.", at=each.at)
            for each in rivals[:3]
        ),
        remedy=REMEDY,
        command="kubectl get pods -A -l app.kubernetes.io/component=kuberay-operator",
        affected=tuple(each.owner for each in rivals[:20]),
    )
