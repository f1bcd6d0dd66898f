"""A ledger of some weeks, with two teams, real decisions and one incident. The reading commands, run in-process."""

import importlib
from datetime import timedelta

import typer
from typer.testing import CliRunner

from rayledger_core.engine.engine import Engine
from rayledger_core.state import View
from rayledger_core.state.checkpoints import checkpoint
from rayledger_proto.base import Basis
from rayledger_proto.decisions import Lagged, TermBegan
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Claim, Incident, IncidentChanged
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ContainerCaptured
from rayledger_runtime.errors import UserError
from tests.support.ledger import START, Story, observed, ref, snapshot
from tests.support.stories import CLUSTER, HEAD, SERVICE, outage, pod, probe

DAY = 86400
INCIDENT = "7f3a00c0ffee"
POLICY = Policy(mode="manage", capture_logs=True)
HEAD_ONLY = {"headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray", "image": "ray"}]}}}}


def run(name, *arguments):
    """The exit code, stdout and stderr."""
    app = typer.Typer()
    app.command()(importlib.import_module(f"rayledger.commands.{name}").command)
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    if isinstance(result.exception, UserError):
        return result.exception.exit_code, result.stdout, f"{result.stderr}{result.exception}"
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.exit_code, result.stdout, result.stderr


def succeeding(*source):
    def read(*arguments):
        code, out, err = run(*arguments, *source)
        assert code == 0, out + err
        return out

    return read


def checkpointed(story, *listed, decide=False):
    """A snapshot with its checkpoint and, if asked, what the real planners make of it."""
    name, view = f"s{len(story.events)}", View()
    began, *_, end = snapshot(name)
    kinds = [each.ref.kind for each in listed]
    story.add(began, *listed, end.model_copy(update={"counts": {kind: kinds.count(kind) for kind in kinds}}))
    for stored in story.events[-len(listed) - 2 :]:
        view.apply(stored)
    story.add(*checkpoint(view, name, POLICY))
    return story.add(*Engine(name, "0").run(view, story.now, POLICY)) if decide else story


def headless(name, namespace, created=START):
    about = ref("RayCluster", name, namespace=namespace)
    metadata = {"generation": 1, "creationTimestamp": created.isoformat()}
    return observed(about, "listed", apiVersion="ray.io/v1", metadata=metadata, spec=HEAD_ONLY)


def chat(memory, change="modified", manager="kubectl"):
    return observed(SERVICE, change, manager=manager, spec={"memory": memory})


def changed(story, change, incident):
    basis = Basis(term="t", position=story.events[-1].position, now=story.now, version="0", count=1)
    story.add(IncidentChanged(change=change, incident=incident, basis=basis))


def with_incident(story, words="Killed process 7 (gcs_server)"):
    death = len(story.events)
    outage(story).add(ContainerCaptured(pod=HEAD, container="ray", run=0, state="terminated", exit_code=137, log=words))
    died = story.events[death]
    incident = Incident(
        id=INCIDENT,
        key="HeadStateLost/uid-chat/",
        kind="HeadStateLost",
        owner=SERVICE,
        severity="critical",
        since=died.event.time,
        opened_at=story.now,
        summary=f"The head was OOMKilled: {words}",
        impact=[Claim(text='App "fruit" stopped serving.')],
        cause=[Claim(text=words, evidence=[died.position]), Claim(text="Its state went with it.", seen=False)],
        remedy="Raise the memory limit.",
        evidence=[died.position],
    )
    changed(story, "opened", incident)
    blink = story.now + timedelta(seconds=5)
    story.add(Gap(id="blink", cause="downtime", message="the watcher was not running", since=story.now, until=blink))
    ending = {"state": "resolved", "ending": "recovered", "resolved_at": story.wait(10).now}
    changed(story, "resolved", incident.model_copy(update=ending))
    return story


def weeks(**incident):
    """Day 0: an edit. Day 2: the outage. Day 9: the service is made anew. Days 20 and 40: decisions for two teams."""
    story = checkpointed(Story(TermBegan(term="t", version="0", policy=POLICY)), chat("16Gi", "listed"))
    story.add(observed(CLUSTER, "added", SERVICE), pod(change="added"), chat("8Gi", manager="argocd"))
    story.add(observed(ref("Pod", "passer-by"), "added"), observed(ref("Pod", "passer-by"), "deleted"))
    idle_since = story.events[0].event.time
    family = chat("8Gi", "listed"), observed(CLUSTER, "listed", SERVICE), pod(change="listed")
    checkpointed(story.wait(DAY), *family, headless("secret-project", "payroll")).add(probe("one", fruit="RUNNING"))
    with_incident(story.wait(DAY), **incident).wait(7 * DAY)
    story.add(chat("8Gi", "deleted"), observed(ref("RayService", "chat", "second"), "added", spec={"memory": "32Gi"}))
    for days in (11, 20):
        # Older clusters with no head would each have an incident.
        now = story.wait(days * DAY).now
        teams = headless("a", "ml", now), headless("secret-project", "payroll", now), headless("b", "ml", now)
        # No decision was carried out, so no reconciler can have run in between.
        checkpointed(story.add(Lagged(term="t", since=idle_since)), *teams, decide=True)
        idle_since = story.now
    return story
