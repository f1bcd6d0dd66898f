"""Timeline entries for the annotations by which people steer rayledger, and for the one that retires a cluster."""

import re
from collections.abc import Iterator

from rayledger_core.kube.diffs import Change
from rayledger_core.kube.text import clock
from rayledger_core.kube.timestamps import parse_time
from rayledger_core.ray import labels
from rayledger_core.ray.spec_changes import describe_change
from rayledger_core.reports.timeline.entries import Line
from rayledger_core.state.objects import KubeObject, RayCluster, RayService

REQUESTS = {labels.ABORT: "abort", labels.RETRY: "retry", labels.PROMOTE: "promote"}
SWITCHES = {
    labels.ROLLOUT_PAUSED: (
        "true",
        Line("rollout-paused", "The rollout was paused"),
        Line("rollout-resumed", "The rollout was resumed"),
    ),
    labels.AUTO_ROLLBACK: (
        "false",
        Line("auto-rollback-off", "Automatic rollback was turned off"),
        Line("auto-rollback-on", "Automatic rollback was turned on"),
    ),
}
"""The value that is not the default, the entry for setting it, and the one for going back."""


def describe(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    for key in labels.CONTROLS if isinstance(new, RayService) else (labels.PAUSED,):
        if (was := old.annotations.get(key)) != (now := new.annotations.get(key)):
            yield _control(key, was, now, new.annotators.get(key, ""))
    kept_until = parse_time(new.annotations.get(labels.RETIRE_AT))
    if isinstance(new, RayCluster) and kept_until and labels.RETIRE_AT not in old.annotations:
        yield Line("cluster-draining", f"RayCluster is out of use, and is kept until {clock(kept_until)} or later")


def _control(key: str, was: str | None, now: str | None, manager: str) -> Line:
    """Kubernetes keeps who set an annotation, but not who removed one."""
    by = f" by {manager}" if manager else ""
    if key in SWITCHES and SWITCHES[key][0] in (was, now):
        value, setting, unsetting = SWITCHES[key]
        line = setting if now == value else unsetting
        return line._replace(description=line.description + by)
    step = r"(?::(\d{1,3}))?" if key == labels.PROMOTE else "()"
    if key in REQUESTS and (asked := re.fullmatch(rf"(\d{{1,9}}){step}", now or "")):
        text = f"Asked{by} to {REQUESTS[key]} revision {asked[1]}"
        return Line(f"rollout-{REQUESTS[key]}", text + (f" past the step at {asked[2]}%" if asked[2] else ""))
    line = Line("metadata-changed", f"Annotated{by}: {describe_change(Change(key, None, now))}")
    # rayledger removes a request that it is done with.
    return line._replace(tone="routine") if key in REQUESTS and now is None else line
