"""timeline, show, replay and verify, on a ledger file and through a running store."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from functools import partial

import pytest
import yaml
from structlog.testing import capture_logs

from rayledger_core.engine.engine import Engine
from rayledger_core.planners import PLANNERS
from rayledger_core.reports.timeline import TimelineBuilder
from rayledger_core.state import View
from rayledger_core.state.checkpoints import checkpoint
from rayledger_proto.gaps import Gap
from rayledger_proto.policy import Policy
from rayledger_query.http_ledger import DEFAULT_SERVER
from rayledger_runtime.settings import DEFAULT_LISTEN
from rayledger_storage import verification
from tests.support.ledger import START, STREAM, Story, append, observed, ref, running_store, snapshot
from tests.support.outages import run, weeks
from tests.support.ports import free_port
from tests.support.stories import CLUSTER, SERVICE, outage, pod, serving

ESCAPES = "\x1b]0;title\x07\x1b[31m[bold]x[/bold]\x9b"


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps({"contexts": [{"name": "team", "context": {"namespace": "other"}}]}))
    monkeypatch.setenv("KUBECONFIG", str(path))


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def reading(ledger):
    def record(story):
        asyncio.run(append(f"sqlite:///{ledger}", story.deliveries()))
        return lambda *arguments: run(*arguments, "--ledger", ledger)

    return record


def test_the_timeline_of_an_outage(reading):
    story = outage(serving())
    story.add(Gap(id="g", cause="downtime", message="the watcher was down", since=story.now))
    story.add(story.events[-1].event.data.model_copy(update={"until": story.now + timedelta(seconds=59)}))
    read = reading(story)
    code, out, _ = read("timeline", "RayServices.ray.io/chat")
    assert code == 0
    assert "times in" in out
    assert "! pod/chat-a-head    Head died: OOMKilled, memory limit 8Gi" in out
    assert out.count("Gap") == out.count("Gap for 1m (downtime)") == 1
    entries = json.loads(read("timeline", "rayservice", "chat", "--since", f"{STREAM}:11", "-o", "json")[1])
    assert [entry["kind"] for entry in entries] == ["app-status", "app-back", "gap"]
    assert entries[1]["text"].endswith("26s down")


def test_namesakes_are_never_merged(reading):
    again = ref("RayService", "chat", "second")
    read = reading(serving().add(observed(SERVICE, "deleted"), observed(again, "added", spec={"replicas": 2})))
    out = read("timeline", "rayservice/chat")[1]
    assert out.count("rayservice/chat -n ml") == 2
    assert "Spec edited" not in out
    assert "raycluster" not in read("timeline", "rayservice/chat", "--uid", "sec")[1]
    assert yaml.safe_load(read("show", "rayservice/chat")[1])["spec"] == {"replicas": 2}
    assert yaml.safe_load(read("show", "rayservice/chat", "--at", "2026-03-01T14:00:02Z")[1])["spec"] == {"replicas": 1}


def test_names_are_found_or_suggested(reading):
    read = partial(reading(serving().add(observed(ref("RayService", "chat", "twin", "other")))), "show")
    assert "pass one of ml, other as -n" in read("rayservice/chat")[2]
    assert "twin" in read("rayservice/chat", "--context", "team")[1]
    assert "several namespaces" in read("rayservice/chat", "--context", "team", "-A")[2]
    assert "uid-chat" in read("rayservice/chat", "-n", "ml")[1]
    assert "it has one in ml, other" in read("rayservice/chat", "-n", "x")[2]
    assert "did you mean chat?" in read("rayservice/caht")[2]
    assert "did you mean rayservice/chat?" in read("svc/chat")[2]
    assert read("chat")[0] == 2


def test_show_says_when_the_object_did_not_exist_or_was_not_watched(reading):
    story = serving().add(pod(change="deleted"), *snapshot("s", observed(SERVICE, "listed")))
    read = partial(reading(story.add(Gap(id="g", cause="downtime", message="it was away", since=story.now))), "show")
    code, out, err = read("po/chat-a-head")
    assert (code, out) == (1, "")
    assert f"--at {STREAM}:5 shows its last version" in err
    assert json.loads(read("po/chat-a-head", "--at", f"{STREAM}:5", "-o", "json")[1])["kind"] == "Pod"
    assert "first seen" in read("po/chat-a-head", "--at", START.isoformat())[2]
    assert "found to be gone" in read(CLUSTER)[2]
    assert "CANNOT SEE since" in read(SERVICE)[2]
    assert "NOT SEE" not in read(SERVICE, "--at", START.isoformat())[2]


def test_text_from_the_cluster_stays_text(reading):
    read = reading(serving().add(observed(SERVICE, manager=ESCAPES, spec={ESCAPES: ESCAPES})))
    for command in ("timeline", "show"):
        for output in ("text", "json"):
            out = read(command, SERVICE, "-o", output)[1]
            assert "[bold]x[/bold]" in out
            assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("damage", "sequence"),
    [
        ("UPDATE rayledger_events SET body = x'00' WHERE number = 6", 6),
        ("UPDATE rayledger_events SET body = 'text', hash = 7 WHERE number = 6", 6),
        ("UPDATE rayledger_events SET base = number WHERE number = 7", 7),
        ("UPDATE rayledger_events SET time = time + 1 WHERE number = 6", 6),
        ("UPDATE rayledger_events SET sequence = 99 WHERE number = 6", 99),
        ("DELETE FROM rayledger_events WHERE number = 9", 10),
        ("DELETE FROM rayledger_events WHERE number > 10", 12),
    ],
)
def test_verify_names_the_first_bad_position(reading, ledger, monkeypatch, damage, sequence):
    monkeypatch.setattr(verification, "ROWS_PER_PAGE", 4)
    read = reading(outage(serving()))
    assert read("verify")[0] == 0
    with closing(sqlite3.connect(ledger)) as file:
        file.executescript(f"DROP TRIGGER rayledger_no_update; DROP TRIGGER rayledger_no_delete; {damage}")
    code, out, _ = read("verify")
    assert code == 1
    assert f"Broken at position {STREAM}:{sequence}:" in out


def test_verify_finds_a_head_kept_elsewhere(reading):
    kept = json.loads(reading(serving())("verify", "-o", "json")[1])["hash"]
    read = reading(outage(serving()))
    assert f"that of position {STREAM}:4" in read("verify", "--head", kept)[1]
    assert read("verify", "--head", "ab" * 32)[0] == 1
    assert read("verify", "--head", "xyz")[0] == 2


def managed(story, name):
    """A term in which the real planners decide about one new cluster."""
    cluster, policy, view = ref("RayCluster", name), Policy(mode="manage"), View()
    spec = {"headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray", "image": "ray"}]}}}}
    metadata = {"generation": 1, "creationTimestamp": story.now.isoformat()}
    listed = observed(cluster, "listed", apiVersion="ray.io/v1", metadata=metadata, spec=spec)
    began, _, end = snapshot(name, listed)
    story.add(began, listed, end.model_copy(update={"counts": {"RayCluster": 1}}))
    for stored in story.events[-3:]:
        view.apply(stored)
    story.add(*checkpoint(view, name, policy))
    return story.add(*Engine(name, "0").run(view, story.now, policy))


def test_replay_exits_1_with_a_diff_once_a_planner_has_changed(reading, monkeypatch):
    story = managed(Story(), "first")
    between = story.wait(10).now
    managed(story.wait(1), "second")
    read = partial(reading(story), "replay")

    def decisions(*arguments):
        code, out, err = read(*arguments, "-o", "json")
        assert code == 0, out + err
        return json.loads(out)["decisions"]

    assert decisions() == 2
    assert decisions("raycluster/first") == 1
    assert decisions("--until", between.isoformat()) == 1
    assert decisions("--since", story.events[-1].position) == 1
    monkeypatch.setitem(PLANNERS, "RayCluster", lambda plan: None)
    code, out, _ = read()
    assert code == 1
    assert "raycluster/first -n ml at " in out
    assert "because: the cluster has no head" in out
    assert "2 differences" in out


def test_replay_without_a_checkpoint_exits_3(reading):
    code, out, err = reading(outage(serving()))("replay", "-o", "json")
    assert (code, json.loads(out)["differences"]) == (3, 0)
    assert "cannot replay" in err


def test_a_servers_client_loads_neither_sql_nor_the_services_libraries():
    commands = "; ".join(f"import rayledger.commands.{name}" for name in ("timeline", "show", "export", "postmortem"))
    loaded = subprocess.check_output([sys.executable, "-c", f"{commands}; import sys; print(*sys.modules)"], text=True)
    assert not {"sqlalchemy", "aiohttp", "nats", "kubernetes_asyncio", "pydantic_settings"} & set(loaded.split())
    assert DEFAULT_SERVER == DEFAULT_LISTEN


def test_since_reads_from_a_snapshot_and_tells_the_same(reading, monkeypatch):
    story = weeks()
    read, since = partial(reading(story), "timeline", SERVICE, "-o", "json"), "2026-03-03T00:00:00Z"
    expected = [entry for entry in json.loads(read()[1]) if entry["time"] > since]
    applied, apply = [], TimelineBuilder.apply
    monkeypatch.setattr(
        TimelineBuilder, "apply", lambda self, stored: applied.append(stored.event.time) or apply(self, stored)
    )
    assert json.loads(read("--since", since)[1]) == expected
    assert min(applied) > START + timedelta(days=1)


def test_an_empty_ledger_does_not_pass(reading):
    read = reading(Story())
    for command in ("verify", "incidents"):
        code, out, err = read(command)
        assert code and "holds no events" in out + err


def test_a_wrong_source_is_one_line(tmp_path):
    (tmp_path / "text").write_text("words " * 100)
    (tmp_path / "empty").touch()
    for name in ("text", "empty", "absent", "."):
        code, _, err = run("verify", "--ledger", tmp_path / name)
        assert (code, err.count("\n")) == (2, 0)
        assert "ledger" in err
    assert "start `rayledger run`" in run("verify", "--server", f"127.0.0.1:{free_port()}")[2]
    assert "must read http" in run("verify", "--server", f"file://{tmp_path}/text")[2]


async def test_a_server_and_its_file_give_the_same_answers(ledger, nats_url):
    await append(f"sqlite:///{ledger}", outage(serving()).deliveries())
    async with running_store(nats_url=nats_url, database_url=f"sqlite:///{ledger}", retain_days=0) as store:
        # Of the present, one says that it cannot see and the other that it is no longer written.
        past = "2026-03-01T14:00:29Z"
        timeline = ["timeline", SERVICE, "-v", "--since", START.isoformat(), "--until", past]
        for arguments in (timeline, ["show", CLUSTER, "--at", past], ["verify"]):
            # The store runs in this process, so its log would end up in the answer.
            with capture_logs():
                served = await asyncio.to_thread(run, *arguments, "--server", store.url)
            # Only of a file does `verify` note that its write-ahead log is empty.
            parts = 2 if arguments == ["verify"] else 3
            assert served[:parts] == run(*arguments, "--ledger", ledger)[:parts]
            assert served[0] == 0
        assert (
            "no installation"
            in (await asyncio.to_thread(run, "verify", "--server", store.url, "--installation", "x"))[2]
        )
