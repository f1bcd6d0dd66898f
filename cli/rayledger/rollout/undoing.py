"""Puts an earlier revision's cluster config and Serve config back in the spec."""

from contextlib import suppress
from dataclasses import dataclass

from rayledger.rollout import ownership
from rayledger.rollout.controls import refusal
from rayledger.rollout.live import Conflict, LiveService, ServiceState
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names, stored_revisions
from rayledger_core.state import RayService
from rayledger_core.state.revisions import Revision, is_paused
from rayledger_proto.base import Json

MANAGER = "rayledger-undo"
ATTEMPTS = 8
"""Each write of the status refuses a patch that was made for the version before."""


@dataclass(frozen=True)
class Undo:
    service: RayService
    """As it was read."""
    revision: Revision
    spec: Json
    manager: str


def target_of(state: ServiceState, number: int | None) -> Revision:
    """By default, the last good revision that differs from the spec."""
    service, items = state.service, state.revisions.items
    if number is None:
        if good := [each for each in items if each.good and not each.is_spec_of(service)]:
            return good[-1]
        problem = f"there is nothing to go back to: no good revision of {service.ref} differs from its spec"
        raise refusal(problem, "see `rayledger rollout history`")
    if (revision := state.revisions.numbered(number)) is None or not revision.stored:
        kept = ", ".join(str(each.number) for each in items if each.stored)
        raise refusal(f"revision {number} of {service.ref} is not kept", f"these are: {kept}" if kept else "none is")
    return revision


def prepare(live: LiveService, service: RayService, revision: Revision) -> Undo:
    if (stored := live.stored_spec(service, revision)) is None or not nested.mapping(stored, "rayClusterConfig"):
        secret = names.revision_secret(service.name, revision.slot)
        raise refusal(f"secret/{secret} no longer holds revision {revision.number}", "pick another with --to-revision")
    return Undo(service, revision, stored_revisions.restored(service.spec, stored), live.manager(MANAGER))


def write(live: LiveService, undo: Undo, *, dry_run: bool) -> RayService:
    """Raises if someone has edited the spec since it was read."""
    service = undo.service
    for _ in range(ATTEMPTS):
        with suppress(Conflict):
            return live.patch(_patch(service, undo), undo.manager, dry_run=dry_run)
        service = live.read().service
        if (service.uid, service.generation) != (undo.service.uid, undo.service.generation):
            raise refusal(f"someone has just edited {live}, so nothing was undone", "see `rayledger rollout history`")
    raise refusal(f"{live} keeps changing, so nothing was undone", "try again")


def _patch(service: RayService, undo: Undo) -> list[Json]:
    """A merge patch would leave the fields that were added since."""
    annotations = dict(service.annotations)
    if applied := ownership.last_applied_after(service, undo.spec):
        annotations[ownership.LAST_APPLIED] = applied
    if annotations.pop(labels.CHANGE_CAUSE, None) is not None:
        annotations[labels.CHANGE_CAUSE] = f"undo to revision {undo.revision.number}"
    return [
        _set("/metadata/resourceVersion", service.version),
        _set("/metadata/annotations", annotations),
        _set("/spec", undo.spec),
    ]


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}


def hand_back_fields(live: LiveService, undo: Undo, after: RayService) -> None:
    """A write of its own, since the API server gives the fields that a write changes to that write's manager."""
    for _ in range(ATTEMPTS):
        if after.uid != undo.service.uid or not (entries := ownership.handed_back(undo.service, after, undo.manager)):
            return
        with suppress(Conflict):
            live.patch({"metadata": {"resourceVersion": after.version, "managedFields": entries}}, undo.manager)
            return
        after = live.read().service
    raise refusal(f"{live} keeps changing")


def acknowledgement(edited: RayService, state: ServiceState) -> str | None:
    service, latest = state.service, state.revisions.latest
    if latest and latest.generation >= edited.generation and latest.is_spec_of(edited):
        return f"it is released as revision {latest.number}"
    if service.generation > edited.generation and _names_other(service, edited):
        raise refusal(
            f"the spec was restored, but {service.ref} has been edited again", ownership.owner_warning(service)
        )
    if not state.observed:
        return None
    if latest and latest.is_spec_of(edited):
        return f"the spec names revision {latest.number} again"
    if is_paused(service):
        return "the release waits for `rayledger rollout resume`"
    return "it is released once the service is no longer suspended" if service.spec.suspend else None


def _names_other(service: RayService, edited: RayService) -> bool:
    return (service.serve, service.fingerprints.get("spec")) != (edited.serve, edited.fingerprints.get("spec"))
