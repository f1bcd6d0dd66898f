"""A rollback is one incident. The planner's part, the record of revisions, is played by the test."""

from datetime import timedelta

import pytest

from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.ray import labels
from rayledger_core.state.release_failures import Failure
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.requests import AppRequests, RequestPeriod, RequestsProbed
from tests.support.manifests import serve_config
from tests.support.scenes import World, app

ERROR = "RuntimeError: zq7 is not a model"
FAILED = app("DEPLOY_FAILED", 0, deployment="DEPLOY_FAILED", message=f"The deployment failed to start. Error:\n{ERROR}")


class Releasing(World):
    def __init__(self):
        super().__init__(mode="manage")
        self.serve()
        self.items = []
        self.begin(serving_at=self.now, passed_at=self.now)
        self.callers(60)

    def begin(self, **fields):
        service, number = self.view.objects.get("chat"), len(self.items) + 1
        about = {"cluster": BuiltFrom.of(service), "config_id": service.serve.config_id, "apps": service.serve.apps}
        about |= {"generation": service.generation, "started_at": self.now, "rollback_to": 1 if self.items else None}
        self.items.append(Revision(number=number, slot=number, stored=1, **about))
        self.record(**fields)

    def record(self, **fields):
        self.items[-1] = self.items[-1].model_copy(update=fields)
        annotation = Revisions(uid="chat", items=self.items).annotation()
        self.change("chat", lambda obj: obj["metadata"].setdefault("annotations", {}).update(annotation))

    def edit(self, *apps, text="new"):
        config = serve_config(*apps or ["hello"], text=text)
        self.change("chat", lambda obj: obj["spec"].update(serveConfigV2=config), spec=True)
        self.begin(manager="argocd-controller", changed=("serveConfigV2.applications[0].args",))

    def fail(self, reason="ReplicasCannotStart", **facts):
        self.record(failure=Failure(reason=reason, at=self.now, app="hello", **facts))

    def restore(self):
        self.probe(hello=app())
        self.record(restored_at=self.now)

    def callers(self, seconds, status="200"):
        for _ in range(seconds // 10):
            self.wait(10)
            row = AppRequests(app="hello", statuses={status: 50})
            period = RequestPeriod(since=self.now - timedelta(seconds=10), until=self.now, apps=(row,), pods=1)
            self.publish(RequestsProbed(cluster=self.ref("chat-a"), period=period))

    @property
    def severities(self):
        told = [each.incident.severity for each in self.changes if each.change != "resolved"]
        return [each for before, each in zip([None, *told], told, strict=False) if each != before]


def cannot_start(*apps):
    world = Releasing()
    world.edit(*apps)
    world.probe(hello=app("DEPLOYING", 0, deployment="UPDATING"))
    world.callers(10, "503")
    world.probe(hello=FAILED)
    world.fail(error=ERROR)
    return world


def rolled_back(*apps):
    world = cannot_start(*apps)
    world.callers(20, "503")
    world.restore()
    world.callers(300)
    return world


def test_a_rollback_that_works_is_one_warning_that_tells_the_whole_story():
    world = rolled_back()
    [incident] = world.incidents
    assert (incident.kind, world.severities) == ("ReleaseRolledBack", ["warning"])
    assert incident.summary == 'Revision 2 was rolled back: replicas of app "hello" cannot start.'
    assert '"argocd-controller" changed spec.serveConfigV2.applications[0].args' in incident.cause[0].text
    assert incident.cause[-1].output == ERROR
    assert "zq7" not in without_output(incident).model_dump_json()
    assert incident.requests.failed == 150
    assert incident.requests.total <= 250, "the good revision's requests must not dilute the figure"


@pytest.mark.parametrize("advice", ["Fix the spec", "rayledger rollout retry rayservice/chat -n ml"])
def test_it_stays_open_until_the_spec_is_fixed_or_retried(advice):
    world = rolled_back()
    world.wait(86_400)
    [incident] = world.open
    assert advice in incident.remedy
    world.begin(retry_of=2) if "retry" in advice else world.edit(text="fixed")
    world.callers(120)
    assert [(each.id, each.ending) for each in world.incidents] == [(incident.id, "recovered")]


def test_an_app_that_only_the_failed_spec_has_is_not_missing():
    assert [each.kind for each in rolled_back("hello", "added").incidents] == ["ReleaseRolledBack"]


def test_a_rollback_that_does_not_bring_the_app_back_pages_until_it_is():
    world = cannot_start()
    world.callers(50, "503")
    assert world.severities == ["warning"]
    world.callers(10, "503")
    [incident] = world.incidents
    assert incident.severity == "critical"
    assert "callers still fail" in incident.summary
    assert incident.stuck[0].text.startswith("ServeAppFailed")
    world.restore()
    world.callers(60)
    assert (len(world.incidents), world.severities) == (1, ["warning", "critical", "warning"])


@pytest.mark.parametrize(("after", "severities"), [("200", ["warning"]), ("500", ["warning", "critical"])])
def test_failed_requests_page_only_if_they_outlast_the_rollback(after, severities):
    world = Releasing()
    world.edit()
    world.record(serving_at=world.now)
    world.callers(30, "500")
    world.fail("RequestsFail")
    world.callers(20, "500")
    world.restore()
    world.callers(10, "500")
    world.callers(120, after)
    assert ([each.kind for each in world.incidents], world.severities) == (["ReleaseRolledBack"], severities)


def test_an_incident_that_has_paged_already_is_folded_into_it():
    world = Releasing()
    world.edit()
    world.record(serving_at=world.now)
    world.callers(60, "500")
    world.fail("RequestsFail")
    world.callers(10, "500")
    world.restore()
    world.callers(60)
    first, second = world.incidents
    assert (first.kind, first.superseded_by, first.episode) == ("RequestsFailing", second.id, second.episode)
    assert world.severities == ["critical", "warning"]


def test_a_later_fault_is_an_incident_of_its_own():
    world = rolled_back()
    world.callers(40, "500")
    assert [(each.kind, each.severity) for each in world.open] == [
        ("ReleaseRolledBack", "warning"),
        ("RequestsFailing", "critical"),
    ]


def test_with_rollback_off_a_failure_is_told_at_once_with_the_way_back():
    world = Releasing()
    world.change("chat", lambda obj: obj["metadata"]["annotations"].update({labels.AUTO_ROLLBACK: "false"}))
    world.edit()
    world.probe(hello=FAILED)
    [incident] = world.open
    assert (incident.kind, incident.severity) == ("ServeAppFailed", "critical")
    assert "rayledger rollout undo rayservice/chat -n ml" in incident.remedy
