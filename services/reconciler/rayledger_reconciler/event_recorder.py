"""Kubernetes Events, under the reasons and reporters that KubeRay uses."""

from collections.abc import Sequence

import structlog

from rayledger_core.kube.digests import digest
from rayledger_core.masking.output import outline, without_quoted_output
from rayledger_core.state.objects import format_time
from rayledger_proto.actions import Action
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Outcome, Written
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube

log = structlog.get_logger()

VERBS = {"create": "Create", "create-pods": "Create", "delete": "Delete"}
MESSAGE_LENGTH = 1000


class EventRecorder:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def outcome(
        self, owner: Ref, action: Action, outcome: Outcome, error: str, written: Sequence[Written]
    ) -> None:
        """One Event for an action, however many pods it covered. Losing it harms nothing."""
        verb = VERBS.get(action.do, "Update")
        names = [each.ref.name for each in written]
        shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        try:
            if written or (outcome == "done" and action.do == "submit-serve-config" and not error):
                message = f"{verb}d {shown or 'the Serve config'}: {action.because}"
                await self.announce(owner, "Normal", f"{verb}d{action.noun}", message, verb=verb, once=False)
            if outcome in ("failed", "rejected", "unknown", "deferred"):
                message = outline(error) if outcome == "rejected" else error
                await self.announce(owner, "Warning", f"FailedTo{verb}{action.noun}", message, verb=verb)
        except ApiError as failure:
            # A namespace that is being deleted takes no Events.
            if failure.status not in (403, 404):
                log.warning("cannot create an Event", object=str(owner), error=str(failure))

    async def announce(
        self, owner: Ref, type: str, reason: str, message: str, *, verb: str = "Validate", once: bool = True
    ) -> None:
        """With `once`, the same words are not repeated while Kubernetes still has them, which is for an hour."""
        # Events are read, and sent on to other systems, without the right to pods' logs.
        message = without_quoted_output(message)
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
