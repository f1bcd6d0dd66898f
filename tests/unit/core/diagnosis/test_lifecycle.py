"""How incidents open, last and end."""

import orjson

from rayledger_core.diagnosis import root_cause
from rayledger_core.diagnosis.findings import OwnerRule
from rayledger_core.diagnosis.kinds import OWNER_RULES
from rayledger_core.state.history import HistoryProjection
from rayledger_proto.gaps import Gap
from rayledger_proto.probes import ServeApp
from tests.support.manifests import serve_config
from tests.support.scenes import World, app

BROKEN = app("UNHEALTHY", running=0, deployment="UNHEALTHY", message="A replica's health check failed.")


def lose_head(world):
    world.restart("chat-a-head", 137, "OOMKilled")
    world.wait(10)
    world.probe()


def test_a_head_that_is_oomkilled_is_one_incident_with_the_workers_restart_as_an_effect():
    world = World().serve()
    lose_head(world)
    world.restart("chat-a-worker")
    world.wait(60)

    (incident,) = world.incidents
    assert (incident.kind, incident.severity) == ("HeadStateLost", "critical")
    assert "OOMKilled" in incident.cause[0].text and "8Gi" in incident.cause[0].text
    assert "chat-a-worker restarted" in incident.effects[0].text
    assert "Waiting will not help" in incident.stuck[0].text and not incident.stuck[0].seen
    assert all(claim.evidence for claim in incident.cause)

    world.probe(hello=app())
    world.wait(600)
    assert [(each.id, each.ending, each.severity) for each in world.incidents] == [
        (incident.id, "recovered", "critical")
    ]


def test_nothing_is_stored_while_nothing_changes():
    world = World().serve()
    lose_head(world)
    world.wait(60)
    stored = len(world.changes)
    world.probe()
    world.wait(86400)
    assert len(world.changes) == stored


def test_silence_resolves_nothing():
    world = World().serve()
    world.probe(hello=app("DEPLOY_FAILED", message="ImportError: no", deployment="DEPLOY_FAILED"))
    (incident,) = world.open

    world.publish(Gap(id="g", cause="prober-silent", message="", since=world.now))
    world.wait(600)
    world.snapshot()
    world.wait(600)
    world.fail_probe()
    world.wait(30)

    assert world.incidents == [incident]


def test_silence_opens_nothing_critical():
    world = World().serve()
    world.snapshot()
    world.wait(600)
    assert not world.incidents
    world.fail_probe()
    world.wait(600)
    assert [(each.kind, each.severity) for each in world.incidents] == [("DashboardUnreachable", "warning")]


def test_the_history_survives_a_checkpoint_exactly():
    world = World().serve()
    lose_head(world)
    saved = orjson.loads(orjson.dumps(world.view.history.save(), option=orjson.OPT_SORT_KEYS))
    restored = HistoryProjection.restore(saved)
    assert restored.save() == world.view.history.save()

    world.view.history = restored
    world.probe(hello=app())
    assert [each.ending for each in world.incidents] == ["recovered"]


def test_deleting_a_service_ends_its_incidents_and_frees_its_history():
    world = World().serve()
    lose_head(world)
    for name in list(world.objects):
        world.delete(name)
    assert [each.ending for each in world.incidents] == ["deleted"]
    assert world.view.history.save() == {}


def test_a_healthy_service_is_deleted_without_an_incident_though_its_pods_go_first():
    world = World().serve()
    for name in list(world.objects)[::-1]:
        world.delete(name)
    world.wait(600)
    assert not world.incidents


def test_an_unexplained_outage_is_superseded_when_its_cause_shows():
    world = World().serve()
    world.restart("chat-a-worker")
    world.probe(hello=BROKEN)
    world.wait(20)
    (unknown,) = world.open
    assert (unknown.kind, unknown.severity) == ("ServeRegressed", "critical") and "cause unknown" in unknown.summary

    world.restart("chat-a-worker", 137, "OOMKilled")

    ended, sharper = world.incidents
    assert (sharper.kind, sharper.severity, sharper.episode) == ("OutOfMemory", "critical", unknown.id)
    assert (ended.ending, ended.superseded_by) == ("superseded", sharper.id)


def test_flaps_fold_into_one_episode_that_stays_open():
    world = World().serve()
    for _ in range(10):
        lose_head(world)
        world.probe(hello=app())
        world.wait(60)
    assert len(world.incidents) == 3 and len({each.episode for each in world.incidents}) == 1
    assert world.open[0].quiet_since
    world.wait(300)
    assert not world.open


def test_what_keeps_a_service_down_is_reported_under_what_took_it_down():
    world = World().serve()
    world.delete("chat-a-head")
    unplaced = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu."}
    labels = {"ray.io/node-type": "head"}
    world.add(
        "Pod", "second", "chat-a", labels, spec={"containers": [{"name": "ray"}]}, status={"conditions": [unplaced]}
    )
    world.wait(30)

    lost, waiting = world.open
    assert (lost.kind, lost.severity) == ("HeadStateLost", "critical")
    assert (waiting.kind, waiting.severity, waiting.caused_by) == ("PodUnschedulable", "warning", lost.id)
    assert "Insufficient cpu" in lost.stuck[0].text and lost.remedy == waiting.remedy


def test_an_ordinary_day_raises_nothing():
    world = World().serve()
    world.probe(hello=app(running=0, target=0))
    world.wait(600)
    world.probe(hello=app(running=0, deployment="UPSCALING"))
    world.wait(300)
    world.probe(hello=app())

    world.change("chat", lambda obj: obj["spec"].update(serveConfigV2=serve_config("hello", text="new")), spec=True)
    world.probe(hello=app("DEPLOYING", running=0, deployment="UPDATING"))
    world.wait(900)
    world.probe(hello=app())

    world.change("chat", lambda obj: obj["spec"]["rayClusterConfig"].update(rayVersion="2.62.0"), spec=True)
    world.roll_out()
    world.probe("chat-b", hello=ServeApp(status="DEPLOYING"))
    world.wait(900)
    world.probe("chat-b", hello=app())
    world.change("chat-serve-svc", lambda obj: obj["spec"]["selector"].update({"ray.io/cluster": "chat-b"}))
    world.endpoints(0)
    world.wait(1)
    world.endpoints(1)
    # An operator moves the traffic first, and writes the status afterwards.
    world.wait(60)
    world.change("chat", lambda obj: obj.update(status={"activeServiceStatus": {"rayClusterName": "chat-b"}}))
    for name in ("chat-a-head", "chat-a-worker", "chat-a"):
        world.delete(name)
    world.wait(3600)
    assert not world.incidents


def test_a_rule_that_raises_harms_only_its_object_and_resolves_nothing(monkeypatch):
    def faulty(owner):
        if owner.name == "chat":
            raise ValueError("unforeseen")
        return iter(())

    world = World().serve().serve("search")
    lose_head(world)
    monkeypatch.setattr(root_cause, "OWNER_RULES", [OwnerRule(0, faulty), *OWNER_RULES])
    world.probe(hello=app())
    world.restart("search-a-head")

    assert [(each.owner.name, each.kind, each.severity) for each in world.open] == [
        ("chat", "HeadStateLost", "critical"),
        ("chat", "InvalidSpec", "warning"),
        ("search", "HeadStateLost", "critical"),
    ]


def test_what_was_withheld_is_said():
    world = World().serve()
    world.snapshot(unseen={"Node": "may not list nodes"})
    world.fail_probe(failure="unauthorized")
    world.restart("chat-a-head")
    withheld = " ".join(world.open[0].not_allowed)
    assert all(word in withheld for word in ("--capture-logs", "--read-tokens", "may not list nodes"))


def test_without_rays_token_the_operators_status_shows_the_recovery():
    def report(status):
        active = {"rayClusterName": "chat-a", "applicationStatuses": {"hello": {"status": status}}}
        world.change("chat", lambda obj: obj["status"].update(activeServiceStatus=active, lastUpdateTime=world.stamp))

    world = World().serve()
    report("RUNNING")
    world.wait(5)
    world.restart("chat-a-head")
    world.fail_probe(failure="unauthorized")
    world.wait(60)
    assert [each.kind for each in world.open] == ["HeadStateLost"]
    report("RUNNING")
    assert not world.open
