"""Exports: written, narrowed, read back, and refused."""

import asyncio
import gzip
import json
import re
import shutil

import pytest
import zstandard

from rayledger_proto.decisions import Checkpoint
from rayledger_query.ledger import RawEvent
from rayledger_storage.exports import format
from rayledger_storage.exports.namespace_filter import NamespaceFilter
from tests.support.ledger import STREAM, Story, append, observed, ref, running_store
from tests.support.outages import INCIDENT, POLICY, checkpointed, headless, run, succeeding, weeks


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("weeks") / "ledger.db"
    asyncio.run(append(f"sqlite:///{path}", weeks().deliveries()))
    return path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "out.rayledger"


@pytest.fixture
def export(ledger, file):
    def write(*flags, source=ledger):
        succeeding("--ledger", source)("export", "-f", file, "--force", *flags)
        return succeeding("--ledger", file)

    return write


def lines_of(file):
    return zstandard.ZstdDecompressor().decompressobj().decompress(file.read_bytes()).splitlines(keepends=True)


def without_staleness(answer):
    """Only of a ledger file is it said that nothing writes it any more."""
    return re.sub(r'(?m)^.*NOT CURRENT since.*\n+|"blind": (null|\{[^}]*\})', "", answer)


def test_every_reading_command_answers_from_an_export_as_from_the_ledger(ledger, export, file):
    read, original = export(), succeeding("--ledger", ledger)
    for arguments in (
        ["timeline", "rayservice/chat", "-v"],
        ["show", "rayservice/chat", "--at", "2026-03-02T00:00:00Z"],
        ["incidents", "-o", "json"],
        ["why", INCIDENT, "-o", "json"],
        ["postmortem", INCIDENT],
        ["replay"],
        ["verify"],
    ):
        assert without_staleness(read(*arguments)) == without_staleness(original(*arguments))
    assert file.stat().st_mode & 0o077 == 0
    assert all(json.loads(line) for line in lines_of(file))


def test_a_namespace_replays_and_tells_nothing_of_the_others(export, file):
    read = export("-n", "ml")
    report = json.loads(read("replay", "-o", "json"))
    assert (report["decisions"], report["differences"]) == (4, 0)
    assert b"secret-project" not in b"".join(lines_of(file))
    assert b"payroll" not in b"".join(lines_of(file))
    assert "The chain holds" in read("verify")
    assert "Gap" not in read("timeline", "raycluster/b")
    assert "UNKNOWN" not in read("why", "raycluster/b")


def test_an_export_of_an_export_narrows_further(export, file, tmp_path):
    export("-n", "ml")
    read = export("--since", "2026-04-09", source=shutil.copy(file, tmp_path / "first"))
    assert json.loads(read("replay", "-o", "json"))["decisions"] == 4
    read = export("--since", "2026-04-11", source=tmp_path / "first")
    assert json.loads(read("replay", "-o", "json"))["decisions"] == 2


def test_a_long_omission_is_one_line_and_spans_pages(export, file, tmp_path):
    crowd = [observed(ref("Pod", f"p{n}", namespace="payroll"), "listed") for n in range(1200)]
    story = checkpointed(Story(), headless("a", "ml"), *crowd, decide=True)
    asyncio.run(append(f"sqlite:///{tmp_path}/crowded.db", story.deliveries()))
    read = export("-n", "ml", source=tmp_path / "crowded.db")
    assert len(lines_of(file)) < 10
    assert json.loads(read("replay", "-o", "json"))["decisions"] == 1


def test_a_checkpoint_forgets_the_namespaces_that_are_left_out():
    entries = {"memory/uid-a": {}, "past/incident/Kind/uid-b/x": {}, "past/flag/f": {"uids": ["uid-a", "uid-b"]}}
    memory = Checkpoint(term="t", policy=POLICY, began=(1, 1), ended=(1, 2), part=0, parts=1, entries=entries)
    narrower = NamespaceFilter(["ml"])
    for each in Story(headless("a", "ml"), headless("b", "payroll"), memory).deliveries():
        told = narrower.narrow(RawEvent(each.position, each.time, "", each.raw, True))
    assert told.decode().event.data.entries == {"memory/uid-a": {}, "past/flag/f": {"uids": ["uid-a"]}}


def test_an_incident_takes_along_the_edit_from_before_its_snapshot(ledger, export, file):
    read = export("--incident", INCIDENT[:4])
    whole = succeeding("--ledger", ledger)("postmortem", INCIDENT)
    assert read("postmortem", INCIDENT).split("## Impact")[1].split("## Source")[0] in whole
    assert "OOMKilled" in read("why", INCIDENT)
    assert b'"second"' not in b"".join(lines_of(file))
    assert b"passer-by" not in b"".join(lines_of(file))


def test_a_time_starts_at_its_snapshot_and_takes_in_a_gap_that_was_recorded_later(export):
    read = export("--since", "2026-03-03T14:00:20Z", "--until", "2026-03-03T14:00:47Z")
    assert "Head died" in read("timeline", "rayservice/chat")
    assert "8Gi" in read("show", "rayservice/chat")


async def test_a_server_exports_too(ledger, nats_url, file, tmp_path):
    async with running_store(
        nats_url=nats_url, database_url=f"sqlite:///{shutil.copy(ledger, tmp_path)}", retain_days=0
    ) as store:
        await asyncio.to_thread(succeeding("--server", store.url), "export", "-f", file, "-n", "payroll")
    assert json.loads(succeeding("--ledger", file)("replay", "-o", "json"))["decisions"] == 2


def test_a_bad_request_leaves_no_file(ledger, file, tmp_path):
    def refusal(*flags):
        code, _, err = run("export", "--ledger", ledger, *flags)
        assert code == 2
        return err

    assert "nothing in the namespace 'mk'" in refusal("-f", file, "-n", "mk")
    assert f"the latest are {INCIDENT}" in refusal("-f", file, "--incident", "zz")
    assert "nothing to export" in refusal("-f", file, "--until", "2020-01-01")
    assert "cannot write" in refusal("-f", tmp_path / "absent" / "file")
    assert "the ledger itself" in refusal("-f", ledger, "--force")
    assert list(tmp_path.iterdir()) == []
    file.touch()
    assert "--force" in refusal("-f", file)


@pytest.mark.parametrize(
    ("damage", "sequence"),
    [
        (lambda lines: [line.replace(b"argocd", b"nobody") for line in lines], 8),
        (lambda lines: lines[:6] + lines[7:], 7),
        (lambda lines: [*lines[:6], lines[7], lines[6], *lines[8:]], 7),
    ],
)
def test_verify_names_an_edited_removed_or_reordered_event(export, file, damage, sequence):
    export()
    file.write_bytes(zstandard.compress(b"".join(damage(lines_of(file)))))
    code, out, _ = run("verify", "--ledger", file)
    assert (code, out.partition(": ")[0]) == (1, f"Broken at position {STREAM}:{sequence}")
    assert run("incidents", "--ledger", file)[0] == 3


def test_an_unpacked_export_is_read_even_after_an_editor_saved_it(export, file):
    expected = export()("verify")
    file.write_bytes(b"\xef\xbb\xbf" + b"".join(lines_of(file)).replace(b"\n", b"\r\n").rstrip())
    assert succeeding("--ledger", file)("verify") == expected


def test_what_is_not_a_whole_export_is_refused_in_one_line(export, file, monkeypatch):
    export()
    packed, lines = file.read_bytes(), lines_of(file)
    monkeypatch.setattr(format, "ALWAYS_ALLOWED", 1 << 20)
    for content, words in [
        *((packed[:size], "truncated") for size in (5, len(packed) // 2, len(packed) - 1)),
        *((b"".join(lines)[:size], "truncated") for size in (40, 3000)),
        (b"".join(lines[:-1]), "truncated"),
        (b"".join(lines[:-2] + lines[-1:]), "newest were removed"),
        (packed + packed, "something follows"),
        (packed[:900] + b"\xff" * 8 + packed[908:], "damaged"),
        (b"".join(lines).replace(b'"version":1', b'"version":3', 1), "later release"),
        (gzip.compress(b"".join(lines)), "neither an export nor"),
        (zstandard.compress(b"kind: Pod\n"), "neither an export nor"),
        (b"", "neither an export nor"),
        (zstandard.compress(lines[0] + (b" " * 9999 + b"\n") * 999), "times its size"),
        (lines[0] + bytes(format.MAX_LINE + 1), "line of over 16 MiB"),
    ]:
        file.write_bytes(content)
        code, out, err = run("incidents", "--ledger", file)
        assert (code, out, "\n" in err) == (2, "", False), err
        assert words in err
