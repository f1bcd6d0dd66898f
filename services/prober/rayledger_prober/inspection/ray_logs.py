"""Reads the logs of one cluster's Ray processes, and remembers which of their errors have been published."""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from cachetools import LRUCache, TTLCache

from rayledger_core.kube import nested
from rayledger_core.masking.outlines import OMITTED
from rayledger_prober.inspection.fields import ERROR_LENGTH, Fields
from rayledger_prober.inspection.log_files import AgentDown, LogFile, Node, list_files, process_logs, worker_log
from rayledger_prober.inspection.log_records import LogRecord, notable_records
from rayledger_prober.inspection.queries import Queries
from rayledger_prober.parsing import identifier, number
from rayledger_prober.transport import NoAnswer
from rayledger_proto.inspections import LogExcerpt, ServeInspected, UnreadLog

MAX_WORKER_NODES = 3
MAX_REPLICAS = 6
MAX_LOST_REPLICAS = 2
MAX_PROXIES = 2
MAX_CRASHED_WORKERS = 3
MAX_EXCERPTS = 16
MAX_REMEMBERED = 1000
USUAL_BYTES_A_DAY = 10_000
"""For the errors of a service that has only its usual ones. They may never read the same twice."""
OVERHEAD_BYTES = 800
"""Of an event with one excerpt."""


class RayLogs:
    def __init__(self) -> None:
        self.utc_offset: timedelta | None = None
        self._published = LRUCache[tuple[object, ...], datetime | None](MAX_REMEMBERED)
        self._lost: deque[LogFile] = deque(maxlen=MAX_LOST_REPLICAS)
        self._usual: TTLCache[tuple[object, ...], int] = TTLCache(MAX_REMEMBERED, timedelta(days=1).total_seconds())
        """The sizes of the usual errors that were published in the last day."""

    def replicas_lost(self, serve: ServeInspected, ids: Collection[str]) -> None:
        """Serve no longer lists them, so `serve` is the state from before."""
        self._lost.extend(file for id, _, file in _replica_logs(serve) if id in ids)

    def serve_logs(self, serve: ServeInspected | None, failing: Collection[object], ips: set[str]) -> list[LogFile]:
        """On the pods at `ips`. `failing` has the app and name of the deployments that raise. Each gets its turn."""
        if serve is None:
            return []
        ranked = sorted(
            _replica_logs(serve), key=lambda each: ((each[2].app, each[2].deployment) not in failing, each[1])
        )
        proxies = (LogFile(Node(each.node_id, each.ip), "proxy", each.log_file) for each in serve.proxies)
        files = [*(file for *_, file in ranked[:MAX_REPLICAS]), *self._lost, *list(proxies)[:MAX_PROXIES]]
        if own := serve.controller:
            files.insert(0, LogFile(Node(own.node_id, own.ip), "serve-controller", own.log_file))
        return [file for file in dict.fromkeys(files) if file.node.ip in ips]

    def news(self, texts: dict[LogFile, str], *, repeats: bool, usual: bool) -> list[tuple[LogFile, LogRecord]]:
        """The records not yet published, errors first if they are many. With `repeats`, also those logged again.

        `usual` says that nothing more than a few errors is wrong.
        """
        found: dict[tuple[object, ...], tuple[LogFile, LogRecord]] = {}
        for file, text in texts.items():
            for record in notable_records(text, self.utc_offset or timedelta(0)):
                key = _key(file, record)
                if key not in found or _is_later(record, found[key][1].logged_at):
                    found[key] = file, record
        fresh = [
            (file, record)
            for key, (file, record) in found.items()
            if key not in self._published or (repeats and _is_later(record, self._published[key]))
        ]
        kept = sorted(fresh, key=lambda each: each[1].level == "warning" and each[0].process != "serve-controller")
        kept = [each for each in kept[:MAX_EXCERPTS] if not usual or self._affords(*each)]
        self._published.update((_key(file, record), record.logged_at) for file, record in kept)
        return kept

    def _affords(self, file: LogFile, record: LogRecord) -> bool:
        size = OVERHEAD_BYTES + min(len(record.text), ERROR_LENGTH)
        if affordable := sum(self._usual.values()) + size <= USUAL_BYTES_A_DAY:
            self._usual[_key(file, record)] = size
        return affordable


def excerpts_of(records: Iterable[tuple[LogFile, LogRecord]], fields: Fields) -> tuple[LogExcerpt, ...]:
    """Oldest first. A warning of which masking leaves nothing is left out."""
    excerpts = [
        LogExcerpt(
            process=file.process,
            file=file.name,
            app=file.app,
            deployment=file.deployment,
            level=record.level,
            logged_at=record.logged_at,
            text=text,
            **fields.place(file.node.ip),
        )
        for file, record in records
        if (text := fields.error(record.text)) != OMITTED or record.level != "warning"
    ]
    return tuple(sorted(excerpts, key=lambda each: each.logged_at.timestamp() if each.logged_at else 0))


class NodeLogs:
    """Which files some nodes have, during one inspection."""

    def __init__(self, queries: Queries, fields: Fields) -> None:
        self._queries, self._fields = queries, fields
        self._names: dict[Node, list[str]] = {}
        self._unlisted: list[UnreadLog] = []

    def unread(self, failed: Iterable[LogFile]) -> tuple[UnreadLog, ...]:
        """The nodes whose files could not be listed, and those of the files that then `failed`."""
        reason = "the head did not send some of its files"
        partly = (UnreadLog(reason=reason, **self._fields.place(ip)) for ip in {file.node.ip for file in failed})
        return tuple(sorted([*self._unlisted, *partly], key=lambda each: each.ip))

    async def of_processes(self, nodes: Iterable[Node]) -> list[LogFile]:
        """Leaves out the nodes that it has been asked about before."""
        new = [node for node in dict.fromkeys(nodes) if node not in self._names]
        self._names |= dict(zip(new, await asyncio.gather(*map(self._list, new)), strict=True))
        return [file for node in new for file in process_logs(node, self._names[node])]

    async def of_crashes(self, workers: list[Any], nodes: list[Node]) -> list[LogFile]:
        """The logs of the workers that crashed last, and of their nodes' processes."""
        by_id = {node.id: node for node in nodes}
        crashed = [row for row in workers if identifier(row, "exit_type") == "SYSTEM_ERROR"]
        crashed.sort(key=lambda row: number(row, "end_time_ms") or 0)
        places = [(by_id[id], row) for row in crashed if (id := identifier(row, "node_id")) in by_id]
        places = places[-MAX_CRASHED_WORKERS:]
        processes = await self.of_processes(node for node, _ in places)
        own = (worker_log(node, self._names[node], nested.string(row, "worker_id")) for node, row in places)
        return [*filter(None, own), *processes]

    async def _list(self, node: Node) -> list[str]:
        try:
            return await list_files(self._queries, node)
        except NoAnswer as error:
            reason = f"Ray answered {error.http_status}" if error.http_status else str(error)
            self._unlisted.append(
                UnreadLog(agent_down=isinstance(error, AgentDown), reason=reason, **self._fields.place(node.ip))
            )
            return []


def _replica_logs(serve: ServeInspected) -> Iterator[tuple[str, int, LogFile]]:
    """Each replica's id, its place in its deployment, and its log."""
    for deployment in serve.deployments:
        for index, each in enumerate(each for each in deployment.replicas if each.log_file):
            node = Node(each.node_id, each.ip)
            yield each.id, index, LogFile(node, "replica", each.log_file, deployment.app, deployment.name)


def _key(file: LogFile, record: LogRecord) -> tuple[object, ...]:
    """Replicas and proxies stand in for each other. The other processes are their node's."""
    node = "" if file.process in ("replica", "proxy") else file.node.ip
    return file.process, node, file.app, file.deployment, record.fingerprint


def _is_later(record: LogRecord, than: datetime | None) -> bool:
    return bool(record.logged_at and than and record.logged_at > than)
