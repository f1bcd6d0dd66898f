"""Takes log data out of any event. `masking.output` knows where Kubernetes objects hold it."""

from typing import cast

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import (
    rewrite_metadata,
    rewrite_output,
    rewrite_ray_status,
    updated,
    without_quoted_output,
)
from rayledger_core.state.current import P
from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_proto.actions import Action, PatchMetadata, PatchStatus
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.observations import ObjectObserved


def without_output(payload: P) -> P:
    """`payload` with an outline in place of all log data. The same object if it holds no more than that."""
    if source := EVIDENCE_SOURCES.get(type(payload)):
        return cast(P, source.outline_log_data(payload))
    match payload:
        case ObjectObserved():
            return updated(payload, body=rewrite_output(payload.ref.kind, payload.body, outline))
        case Acted():
            rewrite = outline if payload.outcome == "rejected" else without_quoted_output
            return updated(payload, message=rewrite(payload.message))
        case Decided():
            return updated(payload, actions=tuple(map(_action, payload.actions)))
    return payload


def _action(action: Action) -> Action:
    action = updated(action, because=without_quoted_output(action.because))
    if isinstance(action, PatchStatus):
        return updated(action, status=rewrite_ray_status(action.target.kind, action.status, outline))
    if isinstance(action, PatchMetadata):
        return updated(action, metadata=rewrite_metadata(action.metadata, outline))
    return action
