"""RequestsFailing and RequestsHanging, on the periods that the prober would publish."""

import random
from datetime import timedelta

import pytest

from rayledger_core.ray.requests import figures_of
from rayledger_core.state.evidence.request_probes import PERIODS_KEPT
from rayledger_prober.requests.summarizer import Summarizer
from rayledger_proto.inspections import DeploymentDetails, LogExcerpt, RayLogsInspected, ServeInspected, ServeOptions
from rayledger_proto.requests import DeploymentLoad, RequestsProbed
from tests.support.scenes import World, app
from tests.support.serve_metrics import row, sample

TRACEBACK = (
    'Request failed.\nTraceback (most recent call last):\n  File "/apps/shop.py", line 21, in __call__\n    f()\n'
)


class Service:
    def __init__(self):
        self.world = World().serve()
        self.summarizer, self.rng, self.total = Summarizer(self.world.now), random.Random(3), 0
        self.fields = {}
        self.head = {"cluster": self.world.ref("chat-a"), "head": self.world.ref("chat-a-head"), "restarts": 0}

    def run(self, seconds, statuses=None, *, took=0.04, protocol="http", **fields):
        """Ray exports these figures every ten seconds. Each may be a function of the time that has passed."""
        for second in range(10, seconds + 1, 10):
            now = {name: each(second) if callable(each) else each for name, each in fields.items()}
            ended = row((statuses(second) if callable(statuses) else statuses) or {}, seconds=took, protocol=protocol)
            self.total += sum(ended.statuses.values())
            self._scrape(sample(self.world.now + timedelta(seconds=5), **self.fields))
            self._scrape(sample(self.world.now + timedelta(seconds=5), ended, **now))
            self.fields = now
        return self

    def _scrape(self, taken):
        self.world.wait(5)
        for period in self.summarizer.add(taken):
            self.world.publish(RequestsProbed(cluster=self.head["cluster"], period=period))

    def failing(self, share, total=50):
        def statuses(_):
            failed = sum(self.rng.random() < share for _ in range(total))
            return {"200": total - failed, "500": failed}

        return statuses

    def logs(self, error):
        fields = {"process": "replica", "file": "replica.log", "app": "hello", "deployment": "reply"}
        excerpt = LogExcerpt(logged_at=self.world.now, text=TRACEBACK + error, **fields)
        self.world.publish(RayLogsInspected(excerpts=[excerpt], owner_uid="chat", **self.head))

    def limits(self, options=None, **limits):
        reply = DeploymentDetails(app="hello", name="reply", status="HEALTHY", **limits)
        self.world.publish(
            ServeInspected(deployments=[reply], options=options or ServeOptions(), owner_uid="chat", **self.head)
        )

    @property
    def incident(self):
        (incident,) = self.world.incidents
        return incident


def said(incident):
    claims = (*incident.impact, *incident.cause, *incident.stuck)
    return " ".join([incident.summary, *(f"{each.text} {each.output}" for each in claims), incident.remedy])


def state(incident):
    return incident.kind, incident.severity, incident.state


OK = {"200": 50}


@pytest.mark.parametrize(("protocol", "ok", "error"), [("http", "200", "500"), ("grpc", "OK", "INTERNAL")])
def test_errors_page_with_the_share_and_the_exception_and_recover(protocol, ok, error):
    service = Service().run(3000, {ok: 50}, protocol=protocol)
    service.logs("ValueError: an old one")
    service.run(600, {ok: 50}, protocol=protocol)
    began = service.world.now
    service.run(10, {ok: 2, error: 48}, protocol=protocol).logs("KeyError: 'price'")
    incident = service.run(10, {ok: 2, error: 48}, protocol=protocol).incident
    assert state(incident) == ("RequestsFailing", "critical", "open") and abs(incident.since - began).seconds <= 10
    assert "96% of 100 requests failed" in said(incident) and error in said(incident)
    assert "KeyError: 'price'" in said(incident) and "shop.py" in said(incident) and "old one" not in said(incident)
    assert service.run(30, {ok: 50}, protocol=protocol).incident.ending == "recovered"


def test_an_exception_from_before_the_failures_is_not_their_cause():
    service = Service().run(60, OK)
    service.logs("ValueError: an old one")
    incident = service.run(300, OK).run(30, {"500": 50}).incident
    assert "ValueError" not in said(incident) and "no exception from that time" in incident.unknown[0]


@pytest.mark.parametrize(("share", "total"), [(0.02, 50), (0.02, 1), (0.2, 50), (0.3, 3), (0.001, 500)])
def test_usual_errors_are_no_incident(share, total):
    service = Service()
    assert not service.run(3 * 3600, service.failing(share, total)).world.incidents
    records = service.world.view.history.of("chat").requests
    counted = figures_of([*(each.period for each in records), *service.summarizer.flush()]).total
    assert len(records) <= PERIODS_KEPT and counted == service.total


def test_client_errors_are_no_incident():
    assert not Service().run(300, OK).run(300, {"404": 20, "429": 30}).world.incidents


def test_a_small_rise_is_a_warning_that_names_the_usual_share():
    service = Service()
    incident = service.run(3600, service.failing(0.02)).run(300, service.failing(0.1)).incident
    assert state(incident) == ("RequestsFailing", "warning", "open") and "Usually 2% do" in said(incident)
    assert state(service.run(40, service.failing(0.6)).incident) == ("RequestsFailing", "critical", "open")


@pytest.mark.parametrize("share", [0.7, 1])
def test_a_service_that_fails_most_requests_from_the_first(share):
    service = Service()
    assert state(service.run(30, service.failing(share)).incident) == ("RequestsFailing", "critical", "open")


def test_sparse_traffic_that_begins_to_fail():
    service = Service().run(7200, lambda second: {"200": second % 60 == 0})
    assert service.run(240, lambda second: {"500": second % 60 == 0}).incident.severity == "critical"


def test_a_few_time_outs_when_a_worker_goes_are_a_warning():
    service = Service().run(600, OK)
    service.world.delete("chat-a-worker")
    service.run(10, {"200": 44, "499": 6}, took=3).run(10, OK)
    assert "6 of 100 requests failed" in said(service.incident) and "chat-a-worker" in said(service.incident)
    assert (service.run(30, OK).incident.peak, service.incident.ending) == ("warning", "recovered")


@pytest.mark.parametrize("after", [{}, {"unread": {"chat-a-head": "port 8080 refused the connection"}, "pods": 0}])
@pytest.mark.parametrize("fault", [{"statuses": {"500": 50}}, {"running": 5, "queued": lambda second: 5 * second}])
def test_silence_is_no_recovery(fault, after):
    service = Service().run(600, OK).run(60, **fault).run(3600, **after)
    assert (service.incident.state, service.incident.severity) == ("open", "critical" if after else "warning")
    assert ("cannot be counted" if after else "No request has come since") in said(service.incident)
    assert service.run(40, OK).incident.ending == "recovered"


def test_a_long_outage_is_seldom_updated():
    service = Service().run(600, OK).run(30, {"500": 50})
    texts = {said(service.run(60, {"500": 50}).incident) for _ in range(240)}
    assert service.incident.state == "open" and len(texts) < 25


def test_callers_that_give_up():
    service = Service().run(600, OK)
    service.limits(max_ongoing_requests=5)
    incident = service.run(20, {"499": 50}, took=3, running=5, queued=10).incident
    assert state(incident) == ("RequestsHanging", "critical", "open")
    assert "give up" in said(incident) and "max_ongoing_requests (5)" in said(incident)


@pytest.mark.parametrize(
    "waiting",
    [
        {"running": 5, "queued": lambda second: 5 * second},
        {"running": lambda second: 5 * second},
        {"running": 5, "queued": 15},
    ],
    ids=["queue", "no-limit", "twenty-callers"],
)
def test_callers_that_wait_for_ever(waiting):
    service = Service().run(3000, OK).run(30, **waiting)
    assert state(service.incident) == ("RequestsHanging", "critical", "open") and "never end" in said(service.incident)
    assert service.run(30, OK).incident.ending == "recovered"


def test_a_hang_from_the_first_request():
    assert Service().run(30, running=5, queued=lambda second: 5 * second).incident.severity == "critical"


@pytest.mark.parametrize("before", [0, 600])
@pytest.mark.parametrize("streams", [1, 4, lambda second: min(second // 20, 4), lambda second: second // 5])
@pytest.mark.parametrize("end", ["200", "499"])
def test_long_streams_are_no_incident(before, streams, end):
    service = Service().run(before, OK).run(240, running=streams).run(10, {end: 8}, took=240).run(120)
    assert not service.world.incidents


@pytest.mark.parametrize(("status", "deployment"), [("RUNNING", "UPSCALING"), ("DEPLOYING", "UPDATING")])
def test_a_start_from_zero_replicas_is_no_hang(status, deployment):
    service = Service().run(600, OK).run(900)
    service.world.probe(hello=app(status, running=0, deployment=deployment))
    service.run(120, queued=lambda second: second)
    assert "RequestsHanging" not in [each.kind for each in service.world.incidents]


def test_overload_is_named_with_its_fields():
    service = Service().run(600, OK)
    service.limits(max_ongoing_requests=5, max_queued_requests=10)
    text = said(service.run(30, {"200": 50, "503": 40}, running=5, queued=10).incident)
    assert "because of overload" in text and "max_queued_requests (10)" in text and "max_ongoing_requests (5)" in text


def test_serves_own_time_out_is_named():
    service = Service().run(600, OK)
    service.limits(ServeOptions(request_timeout_seconds=2))
    assert "http_options.request_timeout_s, which is 2" in said(service.run(30, {"408": 50}, took=2).incident)


def test_an_app_that_only_other_apps_call_does_not_hang():
    def inner(second):
        return [DeploymentLoad(app="inner", deployment="model", running=5, queued=second, handled=30)]

    assert not Service().run(300, OK, deployments=inner, open={"http": 9}).world.incidents
