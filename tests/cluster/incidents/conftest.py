"""A namespace run by rayledger or by the real KubeRay, and the incidents that rayledger finds in it."""

import os
import re
import time
from pathlib import Path

import pytest

from rayledger_query.http_ledger import HttpLedger, HttpTransport
from rayledger_query.ledger import EventQuery
from rayledger_query.reader import LedgerReader
from tests.support import recordings
from tests.support.kuberay import KubeRay


class Scene:
    """An expectation that is not met is reported at the end, since each scenario is costly to reach."""

    def __init__(self, ledger, operator):
        self.ledger, self.operator, self.unmet = ledger, operator, []
        self._history = LedgerReader(HttpLedger(HttpTransport(ledger.url), None))

    def events(self, **query):
        return self._history.events(EventQuery(**query))

    def incidents(self):
        changes = (each.event.data.incident for each in self.events(topic="incident"))
        return list({incident.id: incident for incident in changes}.values())

    def expect(self, name, kind, saying="", *, timeout=90, **fields):
        """Waits for an incident about `name`, or about anything if that is None, whose text matches `saying`."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for each in self.incidents()[::-1]:
                agrees = each.kind == kind and all(getattr(each, field) == value for field, value in fields.items())
                if agrees and name in (None, each.owner.name) and re.search(saying, each.model_dump_json()):
                    return each
            time.sleep(1)
        self.unmet.append(f"{kind} about {name}, saying {saying!r}, with {fields}")
        return None

    def check(self, holds, what):
        self.unmet += [] if holds else [what]

    def describe(self):
        return "\n".join(
            f"{e.owner} {e.kind} {e.severity} {e.ending or e.state}: {e.summary}" for e in self.incidents()
        )

    def conclude(self):
        assert not self.unmet, "not as expected: " + "; ".join(self.unmet)
        replayed = self.ledger.json("replay", "-A")
        assert replayed["incidents"] > 0
        assert replayed["differences"] == 0


@pytest.fixture
def scene(request, kube, rayledger, evidence, tmp_path):
    """`scene("manage")`, `scene("kuberay")`, or `scene(None)` to observe with no operator at all."""
    peers, scenes = [], []

    def start(operator, kube=kube):
        if operator == "kuberay":
            peers.append(peer := KubeRay(tmp_path, kube.namespace).start())
            evidence["kuberay"] = lambda: peer.log(15)
        mode = "manage" if operator == "manage" else "observe"
        ledger = rayledger("--capture-logs", "--read-tokens", mode=mode, namespace=kube.namespace)
        scenes.append(Scene(ledger, operator))
        evidence[f"incidents in {kube.namespace}"] = scenes[-1].describe
        return scenes[-1]

    yield start
    for peer in peers:
        peer.kill()
    for each in scenes if (folder := os.environ.get("SAVE_RECORDINGS")) else ():
        name = request.node.originalname.removeprefix("test_").replace("_", "-")
        recordings.save(Path(folder) / f"{name}-{each.operator or 'alone'}.jsonl.xz", each.events())


def pytest_generate_tests(metafunc):
    if "operator" in metafunc.fixturenames:
        metafunc.parametrize("operator", ["manage", pytest.param("kuberay", marks=pytest.mark.full)])
