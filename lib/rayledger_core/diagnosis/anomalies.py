"""What the walk works with: a symptom, and the abnormal things that could be behind it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from enum import Flag, IntEnum, auto

from rayledger_proto.incidents import Claim


class Layer(IntEnum):
    """Each depends on those after it."""

    STATUS = auto()
    PROXY = auto()
    REPLICA = auto()
    WORK = auto()
    """Actors, tasks and placement groups."""
    RUNTIME_ENV = auto()
    PROCESS = auto()
    RAY_NODE = auto()
    CONTAINER = auto()
    POD = auto()
    NODE = auto()
    SPEC = auto()


class Weight(IntEnum):
    """How much something explains by itself."""

    REACTION = 0
    """It follows from almost any fault, as a failing probe does."""
    CIRCUMSTANCE = 1
    """It also happens when all is well, as an edit does."""
    FAULT = 2
    DECISIVE = 3
    """What depends on it cannot work."""


class Concern(Flag):
    """What has gone wrong, in the broadest terms."""

    PODS = auto()
    """Pods do not start, join or stay up."""
    DASHBOARD = auto()
    APPS = auto()
    """Serve's apps do not deploy or stay healthy."""
    REQUESTS = auto()
    WORK = auto()
    """A job, or actors and tasks, fail or wait."""
    SERVE = APPS | REQUESTS
    WORKLOAD = SERVE | WORK
    ANY = PODS | DASHBOARD | WORKLOAD


@dataclass(frozen=True)
class Anomaly:
    layer: Layer
    weight: Weight
    claim: Claim
    at: datetime | None
    """When it happened or began. None for what has been so all along."""
    _: KW_ONLY
    lasts: bool = False
    """Whether it is still so."""
    explains: Concern = Concern.ANY
    pod: str = ""
    group: str = ""
    container: str = ""
    app: str = ""
    names: tuple[str, ...] = ()
    """Ids, addresses and class names by which another's error would refer to it."""
    error: str = ""
    """Log data."""
    remedy: str = ""


Anomalies = Iterator[Anomaly]


@dataclass(frozen=True)
class Symptom:
    concern: Concern
    since: datetime
    earliest: datetime
    """What was over by then has no part in it."""
    _: KW_ONLY
    latest: datetime | None = None
    """For something that is over, such as a failed job: what began after this cannot have caused it."""
    pods: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    """Those of its pods, if it is about pods alone."""
    apps: frozenset[str] = frozenset()
    error: str = ""
    """Log data."""
