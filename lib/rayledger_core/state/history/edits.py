"""Records who changed a spec, and what."""

from contextlib import suppress

from rayledger_core.kube.diffs import changed_paths
from rayledger_core.ray import labels, serve_config
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state.history.records import Edit, History, Scaling, Timestamped
from rayledger_core.state.objects import RayCluster, RayObject
from rayledger_proto.base import Json

EDITS_KEPT = 8
SCALINGS_KEPT = 24
PATHS_KEPT = 6


def record(history: History, before: RayObject, after: RayObject, when: Timestamped) -> None:
    if isinstance(after, RayCluster) and _is_suspended(before) and not _is_suspended(after):
        history.resumed = when
    if before.generation == after.generation or after.deleted_at:
        return
    history.planner_error, history.planner_failed = "", None
    if isinstance(before, RayCluster) and isinstance(after, RayCluster):
        history.scalings = [*history.scalings, *_scalings(before, after, when)][-SCALINGS_KEPT:]
    old, new = before.fingerprints, after.fingerprints
    if not same_key(old, new):
        return
    parts = [part for part in sorted(old.keys() | new.keys()) if old.get(part) != new.get(part)]
    # The template of a group that is new has no pods to be out of date.
    parts = [part for part in parts if part in old or not part.startswith("template/")]
    if before.serve != after.serve:
        parts.append("serve")
    # What changes no fingerprint is scaling, or an operator writing the same spec in its own way.
    if parts:
        paths = tuple(changed_paths(_with_parsed_config(before), _with_parsed_config(after))[:PATHS_KEPT])
        edit = Edit(**dict(when), manager=after.manager, generation=after.generation, paths=paths, parts=tuple(parts))
        history.edits = [*history.edits, edit][-EDITS_KEPT:]


def _is_suspended(cluster: RayObject) -> bool:
    return cluster.spec.suspend or labels.IDLE_SUSPENDED in cluster.annotations


def _with_parsed_config(obj: RayObject) -> Json:
    """Its spec, so that a change to the Serve config is named by the field within it."""
    with suppress(serve_config.ServeConfigError):
        return {**obj.spec, "serveConfigV2": serve_config.parse(obj.spec.get("serveConfigV2")).document}
    return obj.spec


def _scalings(before: RayCluster, after: RayCluster, when: Timestamped) -> list[Scaling]:
    old = {group.name: group.replicas for group in before.spec.groups}
    return [
        Scaling(**dict(when), manager=after.manager, group=group.name, old=old[group.name], new=group.replicas)
        for group in after.spec.groups
        if old.get(group.name, group.replicas) != group.replicas
    ]
