"""The recordings that a newcomer tries first."""

import json
import re
from pathlib import Path

import pytest
import zstandard

from tests.support.outages import succeeding

FOLDER = Path(__file__).parents[2] / "examples" / "incidents"
KINDS = {
    "head-state-lost": "HeadStateLost",
    "version-skew": "VersionSkew",
    "serve-deploy-loop": "ServeDeployLoop",
    "operator-degraded": "OperatorDegraded",
    "worker-cannot-join": "WorkerCannotJoin",
}


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_each_recording_explains_its_incident(name, kind):
    file = FOLDER / f"{name}.rayledger"
    read = succeeding("--ledger", file)
    incident = [each for each in json.loads(read("incidents", "-o", "json")) if each["kind"] == kind][-1]
    assert kind in read("why", incident["id"])
    assert kind in read("why", "raycluster/bystander" if kind == "OperatorDegraded" else "rayservice/chat")
    report = read("postmortem", incident["id"])
    assert report.startswith(f"# Postmortem: {kind} on ")
    assert ("was last edited" in report) == (kind == "HeadStateLost")

    text = zstandard.ZstdDecompressor().decompressobj().decompress(file.read_bytes()).decode()
    assert not re.findall(r"(?<![\w.])/(?:work|root|var/tmp|var/cache|tmp/pytest)\b[\w./-]*", text)
    assert file.stat().st_size < 100_000


@pytest.mark.parametrize("file", sorted(FOLDER.parent.rglob("*.rayledger")), ids=lambda file: file.stem)
def test_each_recording_replays_with_no_difference(file):
    report = json.loads(succeeding("--ledger", file)("replay", "-o", "json"))
    assert (report["differences"], report["skipped"], report["incidents"] > 0) == (0, 0, True)
