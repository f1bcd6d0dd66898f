"""The page's panels for evidence from inside Ray."""

from types import SimpleNamespace

import pytest

from rayledger_proto.inspections import (
    ClusterInspected,
    DeadActor,
    FailedTasks,
    LogExcerpt,
    RayLogsInspected,
    RuntimeEnv,
    UnreadLog,
)
from rayledger_store.web.rendering import PANELS, render
from tests.support.stories import CLUSTER, HEAD

HOSTILE = "<script>alert(1)</script>"
ABOUT = {"cluster": CLUSTER, "head": HEAD, "restarts": 0}
STATE = ClusterInspected(
    dead_actors=[DeadActor(id="a", class_name="Trainer", error=HOSTILE)],
    failed_tasks=[FailedTasks(name="load", error_type="WORKER_DIED", error=HOSTILE)],
    runtime_envs=[RuntimeEnv(state="failed", error=HOSTILE)],
    unavailable={"dead_nodes": "Ray answered 500"},
    **ABOUT,
)
LOGS = RayLogsInspected(
    excerpts=[LogExcerpt(process="raylet", file=HOSTILE, text=HOSTILE)],
    unread=[UnreadLog(ip="192.0.2.2", reason=HOSTILE)],
    **ABOUT,
)


@pytest.mark.parametrize(
    ("data", "words"), [(STATE, "dead nodes could not be read"), (LOGS, "192.0.2.2 cannot be read")]
)
def test_errors_are_shown_as_text_with_what_could_not_be_read(data, words):
    context = {
        "data": data,
        "parts": SimpleNamespace(object_link=str),
        "selected": SimpleNamespace(entries=[], body={}),
    }
    html = render(f"panels/{PANELS[type(data)]}", context)
    assert words in html and html.count("&lt;script&gt;") == 3 and "<script>" not in html
