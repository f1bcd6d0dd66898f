"""Whether a cluster that asks for idle termination was in use."""

from collections.abc import Iterator

from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.state import idleness
from rayledger_proto.activity import ActivityProbed
from rayledger_proto.envelope import Stored


class ActivityTimeline:
    def __init__(self) -> None:
        self._last: dict[str, str] = {}

    def describe(self, activity: ActivityProbed, _: Stored) -> Iterator[Line]:
        text = idleness.describe(activity)
        tone: Tone = "routine" if activity.held or self._last.get(activity.cluster.uid) == text else "change"
        self._last[activity.cluster.uid] = text
        if activity.idle_since:
            yield Line("idle", f"Ray has no Serve application, job, driver or actor: {text}", tone)
        else:
            yield Line("not-idle", f"RayCluster does not count as idle: {text}", tone)
