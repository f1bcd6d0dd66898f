"""A RayService's revisions, and what its annotations ask of the latest one.

The record is an annotation of the RayService. `kubectl replace` drops annotations, so the active cluster has a copy.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import ValidationError, model_validator

from rayledger_core.ray import labels
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import KubeObject, RayCluster, RayService
from rayledger_core.state.release_failures import Baseline, Failure, RequestCounts
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.base import Model, Time

ROLLBACK_WINDOW = timedelta(minutes=5)
"""How long a revision can still fail once it has all the traffic."""
ANALYSIS_TIMEOUT = timedelta(seconds=90)
"""A revision whose apps run passes after this long, even if nothing can be learnt of its requests."""
GOOD_KEPT = 10
OTHERS_KEPT = 4
ROLLED_BACK = "RolledBack"
"""The reason of the `Stalled` condition while the spec names a revision that failed."""
_YEARS = range(1970, 9000)
_LARGEST_COUNT = 2**63

Phase = Literal["Progressing", "Analyzing", "Complete", "RollingBack", "RolledBack", "Failed", "Superseded"]


class Revision(Model):
    """One release of a cluster spec and a Serve config."""

    number: int
    generation: int
    """That of the RayService when the release began."""
    cluster: BuiltFrom
    unadmitted: str = ""
    """Under Kueue, the digest of its masked cluster config without what Kueue writes."""
    queued: bool = False
    """Whether Kueue has suspended the service, and has yet to admit it again."""
    config_id: str
    apps: tuple[str, ...]
    app_digests: dict[str, str] = {}
    """Of each app's masked config, to tell which apps a release changes."""
    strategy: str = ""
    slot: int
    """Names the Secret that holds its whole spec."""
    stored: int = 0
    """The generation of the spec in that Secret, or 0 while it is not there."""
    changed: tuple[str, ...] = ()
    """Some of the paths in the spec that differ from the revision before."""
    manager: str = ""
    """The field manager that made the edit, if it was seen."""
    change_cause: str = ""
    retry_of: int | None = None
    rollback_to: int | None = None
    """The revision that serves if this one fails. None if no good one differs in its pods or its Serve config."""
    baseline: Baseline = Baseline()
    started_at: Time
    serving_at: Time | None = None
    """When it first ran all its apps and had all the traffic."""
    held_back: bool = False
    """Whether it served without its cluster config, which the strategy None kept from being applied."""
    passed_at: Time | None = None
    failure: Failure | None = None
    restored_at: Time | None = None
    """When `rollback_to` served again."""
    ended_at: Time | None = None
    """When the next revision began."""
    requests: RequestCounts | None = None
    """Its requests until it passed or failed, or in up to a day before it ended."""

    @model_validator(mode="after")
    def _within_range(self) -> Self:
        """Whoever may edit the RayService can write these, and no sum or share of them may overflow."""
        times = [self.started_at, self.serving_at, self.passed_at, self.restored_at, self.ended_at]
        counts = [self.requests]
        if failure := self.failure:
            times += [failure.at, failure.since]
            counts += [failure.requests, failure.usual]
        if any(each and each.year not in _YEARS for each in times):
            raise ValueError("a time is out of range")
        if any(each and max(abs(each.total), abs(each.failed)) > _LARGEST_COUNT for each in counts):
            raise ValueError("a count is out of range")
        return self

    @property
    def good(self) -> bool:
        """Whether it served, nothing was seen against it, and it can be brought back."""
        return self.serving_at is not None and self.failure is None and self.stored > 0

    @property
    def phase(self) -> Phase:
        if self.failure:
            return "RolledBack" if self.restored_at else "Failed" if self.ended_at else "RollingBack"
        if self.passed_at or (self.ended_at and self.serving_at):
            return "Complete"
        return "Superseded" if self.ended_at else "Analyzing" if self.serving_at else "Progressing"

    @property
    def window_ends_at(self) -> datetime | None:
        """Until when it can fail. None until it has passed, so that the time cannot run out while nobody watches."""
        if self.serving_at is None or self.passed_at is None:
            return None
        return max(self.serving_at, self.passed_at - ANALYSIS_TIMEOUT) + ROLLBACK_WINDOW

    def may_fail(self, now: datetime) -> bool:
        """Whether it can still be rolled back, by itself or by an abort."""
        in_window = self.window_ends_at is None or now < self.window_ends_at
        return self.rollback_to is not None and self.failure is None and self.ended_at is None and in_window

    def is_spec_of(self, service: RayService) -> bool:
        """Whether the spec names this revision, at whatever size."""
        same_config = service.serve is not None and service.serve.config_id == self.config_id
        return same_config and self.cluster.same_but_for_size(BuiltFrom.of(service))

    def cluster_among(self, clusters: Iterable[RayCluster]) -> RayCluster | None:
        """The first that has this revision's pods."""
        built = ((each, BuiltFrom.recorded_on(each)) for each in clusters)
        return next((each for each, built_from in built if built_from and built_from.can_become(self.cluster)), None)

    def runs_like(self, other: "Revision") -> bool:
        """Whether they have the same Serve config, and the same pods in the groups that the other has."""
        return self.config_id == other.config_id and other.cluster.can_become(self.cluster)


class Revisions(Model):
    uid: str = ""
    """The RayService's. A manifest that was copied from another object brings a record that is not its own."""
    sequence: int = 0
    """Rises with each change, so that the newest copy is known."""
    items: tuple[Revision, ...] = ()
    """Oldest first."""
    acknowledged: dict[str, str] = {}
    """The pause and the promotion that are in force, by annotation. They may change nothing else that can be seen."""

    @classmethod
    def of(cls, objects: Cache, service: RayService) -> Self:
        return cls.among(service.uid, [service, *objects.children(service, RayCluster)])

    @classmethod
    def among(cls, uid: str, holders: Iterable[KubeObject]) -> Self:
        own = (record for record in map(cls.on, holders) if record.uid == uid)
        return max(own, key=lambda record: record.sequence, default=cls(uid=uid))

    @classmethod
    def on(cls, obj: KubeObject) -> Self:
        try:
            return cls.model_validate_json(obj.annotations.get(labels.REVISIONS, "{}"))
        except ValidationError:
            return cls()

    @property
    def latest(self) -> Revision | None:
        return self.items[-1] if self.items else None

    def in_place_of_spec(self, service: RayService) -> Revision | None:
        """The revision that is meant to run although the spec names another, after a rollback or during a pause."""
        latest = self.latest
        if latest is None or (service.kuberay_wrote_at and service.kuberay_wrote_at > latest.started_at):
            return None
        if latest.failure:
            return self.numbered(latest.rollback_to)
        return latest if is_paused(service) and not latest.is_spec_of(service) else None

    def numbered(self, number: int | None) -> Revision | None:
        return next((each for each in self.items if each.number == number), None)

    def with_revision(self, revision: Revision) -> Self:
        """With that one added, or in the place of the one that has its number."""
        items = {each.number: each for each in (*self.items, revision)}
        return self.model_copy(update={"items": tuple(items.values())})

    def annotation(self) -> dict[str, str]:
        return {labels.REVISIONS: self.model_dump_json(exclude_defaults=True)}


def wanted_apps(service: RayService) -> tuple[str, ...] | None:
    """Those that are meant to run. None if the config cannot be read."""
    if held := Revisions.among(service.uid, [service]).in_place_of_spec(service):
        return held.apps
    return service.serve.apps if service.serve and not service.serve.error else None


def rolls_back_by_itself(service: KubeObject) -> bool:
    return service.annotations.get(labels.AUTO_ROLLBACK) != "false"


def is_paused(service: KubeObject) -> bool:
    return service.annotations.get(labels.ROLLOUT_PAUSED) == "true"


def is_asked(service: KubeObject, annotation: str, revision: Revision) -> bool:
    """Whether `labels.ABORT`, `RETRY` or `PROMOTE` names that revision. A request for one never affects the next."""
    return service.annotations.get(annotation) == str(revision.number)


def is_promoted_past(service: KubeObject, revision: Revision, percent: int) -> bool:
    """Whether someone has asked not to wait at the step that has this share of the traffic."""
    return service.annotations.get(labels.PROMOTE) in (str(revision.number), f"{revision.number}:{percent}")
