"""An incident's report in Markdown. Every statement in it is a recorded event, or says what was not recorded."""

from rayledger_core.postmortem.material import Course, Material, course_of
from rayledger_core.postmortem.report import write

__all__ = ["Course", "Material", "course_of", "write"]
