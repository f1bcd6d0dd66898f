"""Puts back the labels that a child was made with, where it is not rebuilt from its recipe."""

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.state import KubeObject
from rayledger_proto.actions import PatchMetadata


def restore(draft: PlanBuilder, child: KubeObject, wanted: dict[str, str]) -> None:
    """Only those that are missing: another operator may have chosen other values."""
    missing = {key: value for key, value in wanted.items() if key not in child.labels}
    if missing and child.owner_uid == draft.owner.uid and not child.deleted_at:
        because, metadata = f"{child.ref} has lost its labels", {"labels": missing}
        draft.do(PatchMetadata(lane=f"relabel/{child.name}", because=because, target=child.ref, metadata=metadata))
