"""KubeRay is writing to objects that rayledger manages, so rayledger has stopped."""

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.findings import Audience, Finding, Findings, IncidentKind
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.kube.text import clock, some

SECOND_OPERATOR = IncidentKind(
    "SecondOperator",
    severities=("critical",),
    may_quote_logs=False,
    public_summary="KubeRay is acting beside rayledger, which has stood down.",
    audience=Audience.NAMESPACES,
)


SECOND_OPERATOR_REMEDY = (
    "Stop that KubeRay, or leave the namespace out of its --watch-namespace. Then restart rayledger's reconciler."
)


@SECOND_OPERATOR.global_rule(priority=20)
def second_operator(context: GlobalContext) -> Findings:
    if not (rivals := context.policy.rivals):
        return
    where = some([each.owner.namespace for each in rivals], 6)
    yield Finding(
        kind=SECOND_OPERATOR,
        owner=rivals[0].owner,
        severity="critical",
        since=rivals[0].at,
        summary=f"KubeRay is acting beside rayledger, which has stood down in {where}.",
        impact=(seen(f"Pods run on, but rayledger scales, heals and deploys nothing in {where}."),),
        cause=tuple(
            seen(f"KubeRay wrote {each.written} in {each.written.namespace} at {clock(each.at)}.", at=each.at)
            for each in rivals[:3]
        ),
        remedy=SECOND_OPERATOR_REMEDY,
        command="kubectl get pods -A -l app.kubernetes.io/component=kuberay-operator",
        affected=tuple(each.owner for each in rivals[:20]),
    )
