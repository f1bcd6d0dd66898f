"""An incident's report in Markdown. Every statement in it is a recorded event, or says what was not recorded."""

from rayledger_core.reports.postmortem.data import Episode, PostmortemData, course_of
from rayledger_core.reports.postmortem.report import write

__all__ = ["Episode", "PostmortemData", "course_of", "write"]
