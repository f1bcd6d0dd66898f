"""What a rule is made of: the kind of incident that it belongs to, and the findings that it yields.

    DISK_FULL = IncidentKind("DiskFull")

    @DISK_FULL.cluster_rule(priority=125)
    def disk_full(cluster: ClusterContext) -> Findings:
        yield Finding(kind=DISK_FULL, ...)

Rules run in the order of their priority, the lowest first. When several findings could explain an outage, the first
one does. A rule may also yield a more specific kind than its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from functools import partial

from rayledger_core.diagnosis.anomalies import Concern
from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, OwnerContext, incident_key
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.state import View
from rayledger_core.state.history import SHARED
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Blame, Claim, Incident, Severity
from rayledger_proto.policy import Policy

SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A fault that a rule sees now. The fields without a note are those of `Incident`."""

    kind: IncidentKind
    detail: str = ""
    """Tells apart two faults of one kind on one owner."""
    role: CausalRole = CausalRole.UNRELATED
    severity: Severity = "warning"
    """It is raised to critical if the finding turns out to be the root cause of an outage."""
    since: datetime
    summary: str
    cause: tuple[Claim, ...]
    remedy: str
    vague_step: str = ""
    """The part of the remedy that is left out once the error has given a more exact one."""
    blame: Blame | None = None
    error_read: bool = False
    """Whether the rule has already said what the error that it quotes means, and what to do about it."""
    command: str = ""
    prevention: str = ""
    impact: tuple[Claim, ...] = ()
    suspects: tuple[Claim, ...] = ()
    stuck: tuple[Claim, ...] = ()
    progress: tuple[Claim, ...] = ()
    effects: tuple[Claim, ...] = ()
    ruled_out: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    not_allowed: tuple[str, ...] = ()
    affected: tuple[Ref, ...] = ()
    apps: tuple[str, ...] = ()
    """The Serve apps whose failed requests it would account for."""
    cuts_route: bool = False
    """Whether it keeps requests from reaching Serve, which then does not count them."""
    owner: Ref | None = None
    """Only a global rule sets it, to the object that the incident is about."""
    concern: Concern | None = None
    """What the walk looks for behind it, if its kind does not settle that."""
    follows: str = ""
    """The key of the incident that caused this one."""


@dataclass(frozen=True)
class Inconclusive:
    """The rule lacks the evidence to decide, so an open incident stays open and no new one opens."""

    kind: IncidentKind
    detail: str = ""


Findings = Iterator[Finding | Inconclusive]
OwnerCheck = Callable[[OwnerContext], Findings]
ClusterCheck = Callable[[ClusterContext], Findings]
GlobalCheck = Callable[[GlobalContext], Findings]
NamedCheck = Callable[[GlobalContext, str], Findings]
NamesToCheck = Callable[[View, Policy, set[str]], Iterable[str]]


@dataclass
class OwnerRule:
    priority: int
    check: OwnerCheck


@dataclass
class GlobalRule:
    """It yields at most one finding, for the incident with this kind and the detail that `check` is given."""

    kind: IncidentKind
    priority: int
    check: NamedCheck
    details: NamesToCheck
    """The details to check now, given the dirty keys."""
    rechecks_open: bool = False
    """Whether the details of its open incidents are checked as well."""


class Audience(Enum):
    """Which readers with limited rights are told of a shared incident."""

    AFFECTED = auto()
    """Those who may read an object that it names."""
    NAMESPACES = auto()
    """Those who may read any Ray object in a namespace that it names."""
    EVERYONE = auto()


@dataclass(eq=False)
class IncidentKind:
    """Everything that the rest of rayledger knows about one kind of incident."""

    name: str
    severities: tuple[Severity, ...] = SEVERITIES
    """Those that it can have. The alerter refuses a route that could never match."""
    explains: tuple[str, ...] = ()
    """Kinds that are mere symptoms of this one. They are not reported beside it, unless they began an outage."""
    explains_in_outage: tuple[str, ...] = ()
    """Kinds that are not reported beside this one while the service is down."""
    absorbs: tuple[str, ...] = ()
    """Kinds that are not reported as a second trigger of an outage that this one began."""
    continues: tuple[str, ...] = ()
    """Kinds whose episode it joins, if one recovered after this fault had begun."""
    last_resort: bool = False
    """Whether it is reported only if no other warning concerns the same objects."""
    ends_with_its_signs: bool = False
    """Whether it is over as soon as no rule finds it. Any other stays open until the object is seen to work."""
    for_cron_jobs: bool = False
    """Whether its owner rules run on a RayCronJob too, which has no cluster and no job of its own."""
    blocks_operator: Callable[[Incident], bool] = lambda _: False
    """Whether a shared incident of this kind keeps KubeRay from reconciling the objects that it affects."""
    may_quote_logs: bool = True
    """Whether its cause can rest on what a workload printed."""
    public_summary: str = "Something that namespaces share has failed."
    """Replaces the texts of a shared incident for a reader who may not see all that it names."""
    summary_naming_node: str = ""
    """Used instead for a reader who may know the node that the incident is about. It is formatted with `name`."""
    audience: Audience = Audience.AFFECTED
    owner_rules: list[OwnerRule] = field(default_factory=list, init=False, repr=False)
    global_rules: list[GlobalRule] = field(default_factory=list, init=False, repr=False)

    def key(self, owner_uid: str = SHARED, detail: str = "") -> str:
        return incident_key(self.name, owner_uid, detail)

    def owner_rule(self, *, priority: int) -> Callable[[OwnerCheck], None]:
        """Declares a rule that runs on each top-level Ray object."""
        return lambda check: self.owner_rules.append(OwnerRule(priority, check))

    def cluster_rule(self, *, priority: int) -> Callable[[ClusterCheck], None]:
        """Declares a rule that runs on the active and the pending cluster of each top-level Ray object."""
        return lambda check: self.owner_rules.append(OwnerRule(priority, partial(_on_each_cluster, check)))

    def global_rule(self, *, priority: int, detail: str = "") -> Callable[[GlobalCheck], None]:
        """Declares a rule about the whole installation. It runs in every evaluation, so it must be cheap."""
        return lambda check: self.global_rules.append(
            GlobalRule(self, priority, lambda context, _: check(context), lambda *_: (detail,))
        )

    def global_rule_for_each(self, names: NamesToCheck, *, priority: int) -> Callable[[NamedCheck], None]:
        """Declares a global rule that runs once for each name, such as a node's, and has an incident for each."""
        return lambda check: self.global_rules.append(GlobalRule(self, priority, check, names, rechecks_open=True))


def _on_each_cluster(check: ClusterCheck, owner: OwnerContext) -> Findings:
    for cluster in owner.clusters:
        for found in check(cluster):
            if isinstance(found, Finding) and found.severity != "info" and owner.rolling_out and not cluster.active:
                traffic = owner.traffic_split or f"Traffic stays on {owner.clusters[0].name}"
                text = f"The rollout to {cluster.name} is held up. {traffic}."
                yield replace(found, impact=(seen(text, owner.obj), *found.impact))
            else:
                yield found
