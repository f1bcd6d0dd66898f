"""Creates Kubernetes Events, with the reasons and reporters that KubeRay uses."""

from collections.abc import Sequence

import structlog

from rayledger_core.kube.digests import digest
from rayledger_core.kube.text import some
from rayledger_core.kube.timestamps import format_time
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import without_quoted_output
from rayledger_core.ray import tls
from rayledger_proto.actions import Action
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Outcome, Written
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube

log = structlog.get_logger()

VERBS = {"create": "Create", "create-pods": "Create", "delete": "Delete"}
FAILURES: tuple[Outcome, ...] = ("failed", "rejected", "unknown", "deferred")
KUBERAYS_REASONS = {
    "FailedToUpdateServeTargetCapacity": "FailedToUpdateTargetCapacity",
    "FailedToUpdatePVC": "FailedToCreatePVC",
    "UpdatedCertificate": "MTLSCertificatesUpdated",
    **{f"FailedTo{verb}{kind}": "MTLSFailedToReconcile" for verb in ("Create", "Update") for kind in tls.KINDS},
    "UpdatedPodGroupCleanup": "BatchSchedulerCleanedUp",
    "FailedToUpdatePodGroupCleanup": "FailedToCleanupBatchScheduler",
}
"""Where KubeRay's reason is not the action's verb and noun."""
MESSAGE_LENGTH = 1000


class EventRecorder:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def record_outcome(
        self, owner: Ref, action: Action, outcome: Outcome, error: str, written: Sequence[Written]
    ) -> None:
        """One Event for an action, however many pods it covered. A failure to create it is only logged."""
        verb = VERBS.get(action.do, "Update")
        shown = some((each.ref.name for each in written), 5)
        try:
            if written or (outcome == "done" and action.do == "submit-serve-config" and not error):
                message = f"{verb}d {shown or 'the Serve config'}: {action.because}"
                await self.record(owner, "Normal", f"{verb}d{action.noun}", message, verb=verb, once=False)
            if outcome in FAILURES:
                message = outline(error) if outcome == "rejected" else error
                await self.record(owner, "Warning", f"FailedTo{verb}{action.noun}", message, verb=verb)
        except ApiError as failure:
            # A namespace that is being deleted takes no Events.
            if failure.status not in (403, 404):
                log.warning("cannot create an Event", object=str(owner), error=str(failure))

    async def record(
        self, owner: Ref, type: str, reason: str, message: str, *, verb: str = "Validate", once: bool = True
    ) -> None:
        """With `once`, the same Event is not repeated while Kubernetes keeps the first, which is for an hour."""
        # People and systems that may not read pod logs can read Events.
        message, reason = without_quoted_output(message), KUBERAYS_REASONS.get(reason, reason)
        time, reporter = now(), f"{owner.kind.lower()}-controller"
        name = f"{owner.name[:200]}.{digest([owner.uid, reason, message, '' if once else time.isoformat()])}"
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": owner.namespace, "name": name},
            "involvedObject": {"apiVersion": "ray.io/v1", **owner.model_dump()},
            "type": type,
            "reason": reason,
            "action": verb,
            "message": message[:MESSAGE_LENGTH],
            "count": 1,
            "firstTimestamp": format_time(time),
            "lastTimestamp": format_time(time),
            "source": {"component": reporter},
            "reportingComponent": reporter,
            "reportingInstance": "rayledger",
        }
        try:
            await self._kube.create(event)
        except ApiError as error:
            if error.status != 409:
                raise
