"""Rules for an object's name, labels and annotations."""

import difflib
import re
from datetime import timedelta

from rayledger_core.kube import durations, nested
from rayledger_core.ray import cron_jobs, labels, names
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import retries
from rayledger_core.ray.validation import schema, shapes
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json


def _is_duration(text: str, *, least: timedelta = timedelta(0)) -> bool:
    try:
        return durations.parse_duration(text) >= least
    except ValueError:
        return False


def _is_positive_duration(text: str) -> bool:
    return _is_duration(text, least=timedelta.resolution)


def _is_timeout(text: str) -> bool:
    """KubeRay refuses a RayService whose timeout has days, spaces or words, so it must not pass here."""
    return not text or (
        bool(re.fullmatch(r"\+?(\d+|([\d.]+([nuµμm]?s|m|h))+)", text.strip())) and _is_positive_duration(text)
    )


_DURATION = "a positive duration, such as 90s or 1h30m"
_ANNOTATIONS = {
    **dict.fromkeys(
        (labels.PAUSED, labels.ROLLOUT_PAUSED, labels.AUTO_ROLLBACK), shapes.matching('"true" or "false"', "true|false")
    ),
    labels.DRAIN_DEADLINE: shapes.text("a duration, such as 0s, 90s or 1h30m", _is_duration),
    labels.DISRUPTION_BUDGET: shapes.text(
        "a count or a percentage, such as 1 or 25%", schema.COUNT_OR_PERCENTAGE.fullmatch
    ),
    labels.INGRESS_KIND: shapes.matching("Ingress or Route", "Ingress|Route"),
    labels.ROLLING_UPDATE: shapes.matching("a positive count of workers", "[1-9][0-9]{0,8}"),
    labels.IDLE_TIMEOUT: shapes.text(_DURATION, _is_positive_duration),
    labels.IDLE_POLICY: shapes.one_of("Suspend", "Delete"),
    labels.UPGRADE_DEADLINE: shapes.text(_DURATION, _is_positive_duration),
    labels.INITIALIZING_TIMEOUT: shapes.text(_DURATION, _is_timeout),
}
_NUMBER = "[1-9][0-9]{0,8}"
_REQUESTS = {
    **dict.fromkeys((labels.ABORT, labels.RETRY), shapes.matching('a revision number, such as "3"', _NUMBER)),
    labels.PROMOTE: shapes.matching(
        'a revision number, or one with the percentage of a step, such as "3" or "3:25"',
        f"{_NUMBER}(:(100|[1-9]?[0-9]))?",
    ),
}
"""A mistyped one is only a warning, since it must not stop the release that it was meant for from being watched."""
_OF_RUNS = {
    labels.CATCH_UP: shapes.text("a duration, such as 0s, 15m or 24h", _is_duration),
    **dict.fromkeys(
        (labels.SUCCESSFUL_JOBS_LIMIT, labels.FAILED_JOBS_LIMIT),
        shapes.text("a count of jobs", cron_jobs.JOB_COUNT.fullmatch),
    ),
}
"""These too, since an invalid RayCronJob starts no job."""
_IGNORED_IF_MISTYPED = _REQUESTS | _OF_RUNS
_OF_SERVICES = (*_REQUESTS, labels.ROLLOUT_PAUSED, labels.AUTO_ROLLBACK, labels.GATEWAY)
_OF_JOBS = (retries.BACKOFF_LIMITS, retries.CLUSTER_STRATEGY, retries.SUBMITTER_RESTARTS)


def check(obj: Json) -> Problems:
    yield from check_name(obj)
    yield from check_annotations(nested.strings(obj, "metadata", "annotations"), obj["kind"])


def check_name(obj: Json) -> Problems:
    prefix, longest = nested.string(obj, "metadata", "generateName"), RAY_KINDS[obj["kind"]].max_name_length
    name = names.of(obj) or (prefix and prefix + names.suffix())
    if len(name) > longest or not re.fullmatch(f"(?=[a-z]){schema.DNS_LABEL}", name):
        rule = f"at most {longest} lower-case letters, digits or '-', from a letter to a letter or digit"
        yield invalid("metadata.name", f"must be {rule}")
    elif len(name) > 50:
        yield warning("metadata.name", "has over 50 characters, so its Secret and Role are named by the last 50 only")


def check_annotations(annotations: dict[str, str], kind: str) -> Problems:
    for key, value in annotations.items():
        path = f"metadata.annotations[{key}]"
        if key in _OF_SERVICES and kind != "RayService":
            yield warning(path, "has an effect only on a RayService")
        elif key in labels.OF_CRON_JOBS and kind != "RayCronJob":
            yield warning(path, "has an effect only on a RayCronJob")
        elif key in _OF_JOBS:
            yield from () if kind in ("RayJob", "RayCronJob") else [warning(path, "has an effect only on a RayJob")]
        elif key in (labels.IDLE_TIMEOUT, labels.IDLE_POLICY) and kind != "RayCluster":
            continue  # The rules for idle termination say that it has no effect.
        elif (shape := _IGNORED_IF_MISTYPED.get(key)) and not shape.accepts(value):
            yield warning(path, f"has no effect, as it must be {shape.expected}")
        elif key in _ANNOTATIONS:
            yield from shapes.check(value, _ANNOTATIONS[key], path)
        elif key == labels.FT_DELETION_TIMEOUT and not re.fullmatch("[1-9][0-9]{0,8}", value):
            yield warning(path, "is not a positive number of seconds, so the default applies")
        elif key.startswith(labels.PREFIX) and key not in (*_OF_SERVICES, *_OF_RUNS) and (meant := _misspelt(key)):
            yield warning(path, f"is not a known annotation and has no effect; did you mean {meant}?")


def _misspelt(key: str) -> str:
    """Only near misses are reported, because we keep state of our own under the same prefix."""
    known = [
        name.removeprefix(labels.PREFIX)
        for name in (*_ANNOTATIONS, *_OF_RUNS, *_OF_SERVICES, *_OF_JOBS)
        if name.startswith(labels.PREFIX)
    ]
    close = difflib.get_close_matches(key.removeprefix(labels.PREFIX), known, n=1, cutoff=0.85)
    return labels.PREFIX + close[0] if close else ""
