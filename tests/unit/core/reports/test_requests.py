"""Request figures in the timeline, which tells changes and not every period."""

import random

from rayledger_core.reports.timeline import build_timeline, collapse
from rayledger_proto.requests import DeploymentLoad
from tests.support.ledger import observed
from tests.support.stories import SERVICE, calls, serving


def told(story, kinds="requests"):
    return [each for each in collapse(build_timeline(story.events)) if each.kind.startswith(kinds)]


def test_an_outage_is_two_entries_however_many_periods_it_has():
    story = calls(calls(serving()), 1200, ok=4800)
    for _ in range(10):
        calls(story, ok=0, failed=40)
    began, failing, recovered = told(calls(calls(story)))
    assert "all 40 requests were answered, about 4 requests a second" in began.text
    assert (failing.tone, failing.app) == ("trouble", "fruit") and "all 40 requests failed (500)" in failing.text
    assert recovered.tone == "recovery" and "after all 400 requests failed" in recovered.text


def test_a_services_usual_errors_are_told_once():
    story, chance = serving(), random.Random(1)
    for _ in range(72):
        failed = sum(chance.random() < 0.02 for _ in range(1000))
        calls(story, 1200, ok=1000 - failed, failed=failed)
    assert len(told(story)) == 1


def test_a_few_time_outs_lost_requests_and_a_stall_are_told():
    story = calls(calls(serving(), ok=400), ok=394, failed=6, status="408")
    calls(story, lost=3)
    for _ in range(5):
        calls(story, ok=0, deployments=[DeploymentLoad(app="fruit", deployment="d", running=5)], open={"http": 5})
    _, burst, lost, stall = told(story)
    assert "6 of 400 requests failed (408)" in burst.text and "3 open requests" in lost.text
    assert "holds 5 requests, and has ended none" in stall.text


def test_a_quantity_that_is_only_written_another_way_is_no_edit():
    def spec(cpu, memory, threshold=1):
        resources = {"limits": {"cpu": cpu, "memory": memory}}
        return observed(SERVICE, spec={"head": {"resources": resources}, "threshold": threshold})

    story = serving().add(spec(1, "1024Mi"), spec("1", "1Gi"), spec("1000m", "2Gi", "1"))
    (edit,) = told(story, "spec-changed")[1:]
    assert edit.text == 'Spec edited: head.resources.limits.memory 1Gi -> 2Gi; threshold 1 -> "1"'
