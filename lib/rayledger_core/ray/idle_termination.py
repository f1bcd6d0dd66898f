"""What a manifest says about idle termination, in the fields proposed for KubeRay or in our annotations."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from rayledger_core.kube import nested
from rayledger_core.kube.durations import parse_duration
from rayledger_core.kube.timestamps import format_time, parse_time
from rayledger_core.ray import labels
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import RayManifest

OPTIONS = "idleTerminationOptions"
SUSPEND = "idleSuspend"


@dataclass(frozen=True)
class IdleOptions:
    timeout: timedelta
    deletes: bool

    @classmethod
    def of(cls, manifest: RayManifest) -> Self | None:
        """None unless it has opted in, with a timeout that can be read. The field wins over the annotations."""
        if not has_opted_in(manifest):
            return None
        if (field := manifest.cluster_spec.get(OPTIONS)) is not None:
            timeout, policy = str(nested.integer(field, "timeoutSeconds")), nested.string(field, "policy")
        else:
            timeout, policy = manifest.annotation(labels.IDLE_TIMEOUT), manifest.annotation(labels.IDLE_POLICY)
        try:
            options = cls(parse_duration(timeout), deletes=policy == "Delete")
        except ValueError:
            return None
        return options if options.timeout > timedelta(0) else None


@dataclass(frozen=True)
class IdlePeriod:
    """The time for which a cluster was seen to be idle. As text it is an ISO 8601 interval."""

    since: datetime
    until: datetime

    def __str__(self) -> str:
        return f"{format_time(self.since)}/{format_time(self.until)}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        since, until = map(parse_time, text.partition("/")[::2])
        return cls(since, until) if since and until else None


def stands_alone(manifest: RayManifest) -> bool:
    """Whether it is a RayCluster that no RayService or RayJob decides the life of."""
    owners = {nested.string(each, "kind") for each in nested.sequence(manifest.body, "metadata", "ownerReferences")}
    return manifest.kind == manifest.creator_kind == "RayCluster" and owners.isdisjoint(RAY_KINDS)


def has_opted_in(manifest: RayManifest) -> bool:
    """Even if the options are invalid."""
    asked = manifest.cluster_spec.get(OPTIONS) is not None or bool(manifest.annotation(labels.IDLE_TIMEOUT))
    return asked and stands_alone(manifest)
