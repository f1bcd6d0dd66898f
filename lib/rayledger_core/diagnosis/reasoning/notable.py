"""What `why` mentions of an object although no incident may be open for it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from rayledger_core.diagnosis.anomalies import Anomaly, Layer, Weight
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.reasoning.walk import anomalies_of, distinct
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.state import KubeObject, RayCronJob, RayObject, View
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

RECENT = timedelta(hours=1)
MAX_NOTABLE = 5


def notable_facts(view: View, obj: KubeObject, now: datetime, policy: Policy) -> tuple[Claim, ...]:
    """The weightiest first, and of those the latest."""
    if not isinstance(obj, RayObject) or isinstance(obj, RayCronJob):
        return ()
    owner = OwnerContext(view, obj, policy, Timer(now))
    clusters: Sequence[ClusterContext | None] = owner.clusters or [None] * owner.wanted
    found = [each for cluster in clusters for each in anomalies_of(owner, cluster) if _is_notable(each, now)]
    found.sort(key=lambda each: (each.weight, each.at or now), reverse=True)
    return tuple(each.claim for each in distinct(found)[:MAX_NOTABLE])


def _is_notable(anomaly: Anomaly, now: datetime) -> bool:
    if not (anomaly.lasts or (anomaly.at and now - anomaly.at < RECENT)):
        return False
    # The state of the pods and apps is among the object's facts already.
    if anomaly.layer in (Layer.CONTAINER, Layer.POD) and not anomaly.lasts:
        return False
    if anomaly.layer in (Layer.STATUS, Layer.WORK):
        return (anomaly.lasts and not anomaly.app) or anomaly.layer is Layer.WORK
    return anomaly.weight >= Weight.FAULT
