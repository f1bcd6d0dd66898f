"""Fills the templates. Everything in a ledger was written by someone else, so all of it is escaped."""

import re
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from rayledger_core.kube.diffs import as_yaml
from rayledger_core.reports.lanes import app_state
from rayledger_core.reports.timeline import text as words
from rayledger_store.web import chart, shapes
from rayledger_store.web.incident_projection import around, began

# Control characters, and those that reorder or hide the text around them.
DECEPTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(value: Any) -> Any:
    if isinstance(value, Markup | int | float):
        return value
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    text = words.COLOUR.sub("", text).replace("\r\n", "\n")
    return DECEPTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


@pass_context
def stamp(context: Context, time: datetime, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    try:
        return time.astimezone(context["zone"]).strftime(form)
    except OverflowError:
        return time.isoformat()


ENVIRONMENT = Environment(
    loader=PackageLoader("rayledger_store.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
ENVIRONMENT.filters |= {
    "stamp": stamp,
    "duration": words.duration,
    "counted": words.counted,
    "brief": words.brief,
    "value": words.value,
    "yaml": as_yaml,
    "around": around,
    "began": began,
    "shape": shapes.shape,
    "app_state": app_state,
}
ENVIRONMENT.globals["INCIDENT_LEVELS"] = chart.INCIDENT_LEVELS


def render(template: str, context: dict[str, Any]) -> str:
    return ENVIRONMENT.get_template(f"{template}.html").render(context)
