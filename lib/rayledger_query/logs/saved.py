"""One saved log, as lines. It is put together from chunks, or taken from an event."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from rayledger_proto.envelope import Event
from rayledger_proto.inspections import RayLogsInspected
from rayledger_proto.logs import LogChunk
from rayledger_proto.probes import ContainerCaptured

END_MAY_BE_MISSING = "The end may be missing: the job was not seen to finish before its head or its node went."


class LogLine(NamedTuple):
    time: datetime
    """When it was read, which is a little after it was printed."""
    text: str
    left_out: int = 0
    """If not 0, this is no line of the log, but stands for that many bytes."""


@dataclass
class SavedLog:
    id: str
    source: str
    """`driver`, `container`, or one of Ray's processes."""
    name: str
    title: str
    began_at: datetime
    cluster: str = ""
    pod: str = ""
    attempt: int | None = None
    lines: list[LogLine] = field(default_factory=list)
    complete: bool = True
    outlined: bool = False
    problem: str = ""
    """Why the text, or some of it, was not saved."""
    skipped: int = 0
    """How many lines `shorten` took out."""
    _offset: int = 0
    _unfinished: LogLine | None = None

    @classmethod
    def begun_by(cls, chunk: LogChunk) -> "SavedLog":
        title = f"attempt {chunk.attempt}: job {chunk.name} on {chunk.cluster}"
        if chunk.source != "driver":
            title = f"{chunk.source} {chunk.name} in {chunk.pod}, when incident {chunk.incident} opened"
        place = chunk.cluster, chunk.pod, chunk.attempt
        return cls(chunk.log, chunk.source, chunk.name, title, chunk.began_at, *place, complete=False)

    def add(self, chunk: LogChunk) -> None:
        """A prober that lost its place in NATS sends a log again, cut at other places. What is known is skipped."""
        if self.complete or chunk.end < self._offset:
            return
        text = chunk.text
        if chunk.start > self._offset:
            self.end_line()
            amount = f"{'at least ' * chunk.estimated}{chunk.start - self._offset:,} bytes"
            self.lines.append(LogLine(chunk.time, f"[... {amount} left out ...]", chunk.start - self._offset))
        elif chunk.start < self._offset:
            text = _last_lines(text, chunk.end - self._offset)
        if chunk.outlined:
            self.end_line()
        *whole, rest = ((self._unfinished.text if self._unfinished else "") + text).split("\n")
        self.lines += (LogLine(chunk.time, line) for line in whole)
        self._unfinished = LogLine(chunk.time, rest) if rest else None
        self._offset, self.complete, self.outlined, self.problem = chunk.end, chunk.last, chunk.outlined, chunk.problem
        if chunk.last:
            self.end_line()

    def end_line(self) -> None:
        """Shows the start of a line whose end is not there."""
        self.lines += [self._unfinished] if self._unfinished else []
        self._unfinished = None

    def shorten(self, first: int, last: int) -> None:
        """Keeps only so many lines of its start and of its end."""
        if (excess := len(self.lines) - first - last) > 0:
            del self.lines[first : first + excess]
            self.skipped += excess

    def remarks(self, *, running: bool) -> list[str]:
        """What a reader must know to judge the lines."""
        if self.outlined:
            return [f"Only an outline of its last lines was saved: {self.problem}."]
        found = [f"{'Not all of it was saved' if self._offset else 'Nothing was saved'}: {self.problem}."]
        cut_short = not (self.complete or running) and (self._offset or not self.problem)
        return (found if self.problem else []) + ([END_MAY_BE_MISSING] if cut_short else [])


def _last_lines(text: str, size: int) -> str:
    """The lines in the last `size` bytes. Masking changes lengths, so this may be off by a line."""
    raw = text.encode()
    return raw[raw.rfind(b"\n", 0, max(0, len(raw) - size)) + 1 :].decode() if size else ""


def logs_in(event: Event) -> Iterator[SavedLog]:
    data = event.data
    if isinstance(data, ContainerCaptured):
        how = "was stuck" if data.state == "stuck" else f"exited with {data.exit_code}"
        title = f"container {data.container} in {data.pod.name}, run {data.run + 1}, which {how}"
        time = data.finished_at or event.time
        lines = _lines(time, data.message if data.log is None else data.log)
        problem = data.withheld if data.log is None else ""
        yield SavedLog(
            event.id, "container", data.container, title, time, "", data.pod.name, None, lines, problem=problem
        )
    elif isinstance(data, RayLogsInspected):
        for index, each in enumerate(data.excerpts):
            name = f"{each.app}/{each.deployment}" if each.deployment else each.file
            title, time = f"{each.process} {name} in {each.pod or each.ip}: {each.level}", each.logged_at or event.time
            place = data.cluster.name, each.pod, None
            yield SavedLog(f"{event.id}.{index}", each.process, name, title, time, *place, _lines(time, each.text))


def _lines(time: datetime, text: str) -> list[LogLine]:
    return [LogLine(time, line) for line in text.removesuffix("\n").split("\n")] if text else []
