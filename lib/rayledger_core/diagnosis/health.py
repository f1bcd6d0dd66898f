"""How an object stands, for when there is no incident to tell of. It is worked out on request, and never stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import inferred, seen
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.provenance import credit, from_status, is_second_hand
from rayledger_core.diagnosis.root_cause import not_allowed
from rayledger_core.diagnosis.termination_impact import follows_head
from rayledger_core.diagnosis.termination_text import fate, who, workers
from rayledger_core.diagnosis.text import clock, counted, sentence
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.ray import specs
from rayledger_core.state import OWNER_KINDS, KubeObject, Pod, View
from rayledger_proto.incidents import Claim
from rayledger_proto.jobs import JobState
from rayledger_proto.policy import Policy

Word = Literal["OK", "UNCONFIRMED", "STARTING", "UPDATING", "DEGRADED", "DOWN", "STOPPED", "DELETED", "UNKNOWN"]
APPS_SHOWN = 10


@dataclass(frozen=True)
class Health:
    word: Word
    facts: tuple[Claim, ...]
    not_allowed: tuple[str, ...] = ()


def condition_of(view: View, owner: KubeObject, now: datetime, policy: Policy) -> Health:
    if owner.ref.kind not in OWNER_KINDS:
        return Health("UNKNOWN", (seen("No open incident concerns it. Only Ray objects have a state of their own."),))
    case = OwnerContext(view, owner, policy, Timer(now))
    if case.ended and not owner.deleted_at:
        result = (
            f"{owner.status['jobDeploymentStatus']}, and Ray last had it as {owner.status.get('jobStatus', 'unknown')}"
        )
        return Health("STOPPED", (from_status(seen(f"The job is {result}.", owner), owner),))
    if not case.wanted:
        why = (
            "being deleted"
            if owner.deleted_at
            else "suspended"
            if owner.spec.get("suspend")
            else "not run here any more"
        )
        return Health("STOPPED", (seen(f"It is {why}.", owner),))
    facts = [
        *credit(case, case.outage.impact if case.outage else ()),
        *(fact for site in case.sites for fact in _facts(site)),
    ]
    if owner.ref.kind == "RayJob":
        facts += _job_facts(case)
    if case.is_service and case.active and (endpoints := ready_endpoints(case)) is not None:
        facts.append(seen(f"The serve Service has {counted(endpoints, 'ready endpoint')}."))
    return Health(_word(case), tuple(facts) or (seen("It has no cluster yet.", owner),), not_allowed(case))


def _word(case: OwnerContext) -> Word:
    site = case.active
    if case.outage:
        return "UPDATING" if case.outage.requested else "DOWN"
    if site is None or site.head_up_since is None:
        return "STARTING"
    if not case.is_service:
        answers = site.probe is not None and site.probe.answer.failure is None
        return "OK" if answers and (case.owner.ref.kind != "RayJob" or _job_state(case)) else "UNCONFIRMED"
    if site.serve is None:
        return "UNKNOWN"
    if site.all_serving and is_second_hand(site):
        return "UNCONFIRMED"
    if site.all_serving:
        return "UPDATING" if case.rolling_out else "OK"
    return "UPDATING" if any(app.status == "DEPLOYING" for app in site.serve.apps.values()) else "DEGRADED"


def _facts(site: ClusterContext) -> Iterator[Claim]:
    wanted = sum(group.wanted_replicas * group.hosts for group in specs.groups(site.cluster.spec))
    head = "ready" if site.head_up_since else "not ready" if site.head else "missing"
    workers = (
        f"{sum(pod.ready for pod in site.workers)} of {counted(wanted, 'worker')} ready" if wanted else "no workers"
    )
    role = "Cluster" if site.active else "New cluster"
    yield seen(f"{role} {site.cluster.name}: head {head}, {workers}.", site.cluster)
    if site.case.is_service and site.serve is None and site.head_started:
        yield seen("Ray has not said how its apps are.", site.probe)
    elif site.head_started and site.probe is None:
        yield seen("Ray has not answered yet.")
    if site.probe and site.probe.answer.failure:
        yield seen(f"Ray gave no answer when asked ({site.probe.answer.failure}).", site.probe)
    for name in site.apps[:APPS_SHOWN] if site.serve else ():
        text, owner = f'App "{name}" {_app(site, name)}.', site.case.owner
        yield from_status(seen(text, owner), owner) if is_second_hand(site) else seen(text, site.probe)
    for death in site.head_deaths[-1:]:
        yield seen(sentence(f"{who(death)} {fate(site, death)} on {death.at:%Y-%m-%d} at {clock(death.at)}"), death)
        yield from _echoes(site)


def _job_state(case: OwnerContext) -> JobState | None:
    """What Ray last said of this attempt, if the head that said it still runs."""
    probe = case.view.job_probes.get(case.owner.uid)
    if probe is None or probe.answer.job_id != case.owner.status.get("jobId"):
        return None
    head = case.view.objects.get(probe.answer.head.uid)
    return probe.answer.state if isinstance(head, Pod) and head.restarts == probe.answer.restarts else None


def _job_facts(case: OwnerContext) -> Iterator[Claim]:
    if state := _job_state(case):
        yield seen(f"Ray has the job as {state.status}.", case.view.job_probes[case.owner.uid])
    elif stage := specs.string(case.owner.status, "jobStatus") or specs.string(
        case.owner.status, "jobDeploymentStatus"
    ):
        yield from_status(seen(f"The job is {stage}.", case.owner), case.owner)


def _echoes(site: ClusterContext) -> Iterator[Claim]:
    """A worker's restart is what people notice first, and it often comes after the incident has ended."""
    if restarts := [death for death in site.history.terminations if follows_head(site, death)]:
        names = workers(list(dict.fromkeys(death.pod.name for death in restarts)))
        yield inferred(sentence(f"{names} restarted at {clock(restarts[-1].at)} as an effect of that"), *restarts)


def _app(site: ClusterContext, name: str) -> str:
    if site.serve is None or (app := site.serve.apps.get(name)) is None:
        return "has not been deployed yet"
    running = sum(each.running_replicas for each in app.deployments.values())
    wanted = sum(each.target_replicas for each in app.deployments.values())
    return f"is {app.status}" + (f", with {running} of {counted(wanted, 'replica')}" if wanted else "")
