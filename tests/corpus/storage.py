"""One file for each case: a header line, then what `manage` recorded, then what `observe` did."""

import json
import lzma
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from rayledger_core.kube.timestamps import EPOCH
from rayledger_proto.envelope import decode
from tests.support.recordings import evidence_in

FOLDER = Path(__file__).parent / "recordings"
MODES = ("manage", "observe")


@dataclass(frozen=True)
class Recording:
    events: list
    until: datetime
    fault_at: datetime | None


def file_of(case):
    return FOLDER / f"{case.name}.jsonl.xz"


def save(case, stored_by_mode, until, fault_at):
    lines = {mode: [event.encode() for event in evidence_in(stored_by_mode[mode])] for mode in MODES}
    header = {"until": until, "fault_at": fault_at, "manage": len(lines["manage"])}
    text = b"\n".join([json.dumps(header, default=datetime.isoformat).encode(), *lines["manage"], *lines["observe"]])
    file_of(case).write_bytes(lzma.compress(text))


def load(case, mode):
    first, *lines = lzma.decompress(file_of(case).read_bytes()).splitlines()
    header = json.loads(first)
    lines = lines[: header["manage"]] if mode == "manage" else lines[header["manage"] :]
    until, fault_at = (header[name] and datetime.fromisoformat(header[name]) for name in ("until", "fault_at"))
    return Recording([decode(line, EPOCH) for line in lines], until, fault_at)
