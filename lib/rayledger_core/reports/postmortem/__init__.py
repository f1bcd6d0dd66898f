"""An incident's report in Markdown. Every statement in it is a recorded event, or says what was not recorded."""

from rayledger_core.reports.postmortem.data import Episode, PostmortemData, episode_of
from rayledger_core.reports.postmortem.report import render_postmortem

__all__ = ["Episode", "PostmortemData", "episode_of", "render_postmortem"]
