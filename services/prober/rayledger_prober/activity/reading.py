"""Asks a head what runs on it. An answer that is partial or of an unknown shape is no answer."""

from dataclasses import dataclass
from typing import Any

import orjson

from rayledger_core.kube import nested
from rayledger_core.kube.digests import digest
from rayledger_core.planners.draining import JOB_PREFIX
from rayledger_prober.dashboard import APPLICATIONS, JOBS, DashboardClient
from rayledger_prober.inspection.queries import ACTOR_NAMES
from rayledger_prober.parsing import number, state_api_rows
from rayledger_prober.transport import MAX_REPLY_BYTES, NoAnswer
from rayledger_proto.activity import Work

ACTIVITIES = "/api/component_activities?timeout=5"
_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_SERVE_NAMESPACE = "serve"
_SERVE_CONTROLLER = "ServeController"
_SERVE_ITSELF = (_SERVE_CONTROLLER, "ProxyActor", "HAProxyManager")
_RAY_NAMESPACES = (
    "SUPERVISOR_ACTOR_RAY_NAMESPACE",
    "_train_state_actor",
    "_dataset_stats_actor",
    "_dataset_stats_summary_actor",
    "ActorLocationTracker",
    "AutoscalingCoordinator",
    "AutoscalingRequester",
    "DataUsageCollectionActor",
)
"""Of the actors that watch over a job, and the detached ones that Ray Train and Ray Data leave behind."""


@dataclass(frozen=True)
class Reading:
    work: tuple[Work, ...] = ()
    """What was found first. The questions stop there."""
    jobs: str = ""
    """A digest of the users' jobs and drivers, all of which have ended."""
    last_driver_end: float | None = None
    """By Ray's clock. It also tells of a job whose record has been deleted."""
    own_jobs: str = ""
    """A digest of rayledger's jobs and their states."""

    def shows_work_since(self, before: "Reading") -> bool:
        driver_ended = self.last_driver_end != before.last_driver_end and self.own_jobs == before.own_jobs
        return self.jobs != before.jobs or driver_ended


async def read_activity(head: DashboardClient) -> Reading:
    """Raises NoAnswer. Jobs come last, since a new one is the likeliest end of an idle time."""
    if work := await _lasting_work(head):
        return Reading((work,))
    components = await head.get_json(ACTIVITIES)
    jobs = await _jobs(head)
    own = [job for job in jobs if _is_own(job)]
    theirs = [job for job in jobs if not _is_own(job)]
    running = (job for job in theirs if not _has_ended(job))
    found: set[Work] = {"driver" if nested.at(job, "type") == "DRIVER" else "job" for job in running}
    states = {name: nested.string(each, "is_active") for name, each in components.items()}
    # The list of jobs leaves out a driver that outlives the job that started it.
    if states.get("driver") == "ACTIVE" and not found and all(map(_has_ended, own)):
        found.add("driver")
    if any(state == "ACTIVE" for name, state in states.items() if name != "driver"):
        found.add("hook")
    if found:
        return Reading(tuple(sorted(found)))
    if "driver" not in states or not {*states.values()} <= {"ACTIVE", "INACTIVE"}:
        raise NoAnswer("error", "Ray could not tell whether its components are active")
    return Reading((), _digest(theirs), number(components, "driver", "last_activity_at"), _digest(own))


async def _lasting_work(head: DashboardClient) -> Work | None:
    """What needs no driver. A task does, or else an actor, because it ends with its owner.

    Any live actor counts: Ray cannot tell one that waits from one that works in a thread of its own.
    """
    reply = await head.get_json(ACTOR_NAMES)
    if (actors := state_api_rows(reply)) is None:
        raise NoAnswer("error", "Ray's reply has no list of actors")
    # Asking about Serve loads it into the dashboard, and fails where it is not installed.
    if any(nested.at(actor, "class_name") == _SERVE_CONTROLLER for actor in actors):
        serve = await head.get_json(APPLICATIONS)
        if serve.get("applications"):
            return "serve"
        # A dashboard that cannot find the controller also answers that there are no applications.
        if "applications" not in serve or not nested.at(serve, "controller_info", "actor_id"):
            raise NoAnswer("error", "Serve's controller did not answer")
    if not all(map(_is_part_of_ray, actors)):
        return "actor"
    total, searched, matched = (
        nested.integer(reply, "data", "result", count) for count in ("total", "num_after_truncation", "num_filtered")
    )
    if total > searched or matched > len(actors):
        raise NoAnswer("error", "Ray has more actors than it lists")
    return None


def _is_part_of_ray(actor: Any) -> bool:
    namespace = nested.string(actor, "ray_namespace")
    if namespace == _SERVE_NAMESPACE:
        return nested.string(actor, "class_name") in _SERVE_ITSELF
    return namespace in _RAY_NAMESPACES


async def _jobs(head: DashboardClient) -> list[Any]:
    """Submitted jobs and the drivers of others, among them those of Ray Client sessions."""
    try:
        jobs = orjson.loads(await head.get_body(JOBS, MAX_REPLY_BYTES))
    except orjson.JSONDecodeError:
        jobs = None
    if not isinstance(jobs, list):
        raise NoAnswer("error", "Ray's reply has no list of jobs")
    return jobs


def _is_own(job: Any) -> bool:
    return nested.string(job, "submission_id").startswith(JOB_PREFIX)


def _has_ended(job: Any) -> bool:
    return nested.string(job, "status") in _ENDED


def _digest(jobs: list[Any]) -> str:
    fields = ("submission_id", "job_id", "status", "end_time")
    return digest(sorted(str([nested.at(job, field) for field in fields]) for job in jobs))
