"""One inspection of one cluster: what is fetched for which symptoms, and in which order."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.inspection import queries as routes
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.inspection.log_files import LogFile, Node, read_files
from rayledger_prober.inspection.queries import Queries
from rayledger_prober.inspection.ray_logs import MAX_WORKER_NODES, NodeLogs, RayLogs, excerpts_of
from rayledger_prober.inspection.state import SOURCES, RayState
from rayledger_prober.inspection.symptoms import Need, Symptom
from rayledger_prober.parsing import identifier
from rayledger_proto.inspections import LogExcerpt, ServeInspected, UnreadLog
from rayledger_runtime.clock import now

FAILURES = ("dead_actors", "failed_tasks")

StateFound = Callable[[dict[str, Any], dict[str, str], set[str]], Awaitable[None]]
"""Takes fields of `ClusterInspected`, the reasons for those that could not be fetched, and those that are partial."""
LogsFound = Callable[[tuple[LogExcerpt, ...], tuple[UnreadLog, ...] | None], Awaitable[None]]
"""Takes new excerpts, and the nodes whose logs could not be read if that was looked into."""


class Inspection:
    """It hands over each part as soon as it has it, so that a slow list never holds a replica's exception back."""

    def __init__(
        self, head: DashboardClient, pods: dict[str, str], logs: RayLogs, on_state: StateFound, on_logs: LogsFound
    ) -> None:
        self._head, self._logs, self._on_state, self._on_logs = head, logs, on_state, on_logs
        self._queries = Queries(head)
        self._state = RayState(self._queries)
        self._fields = Fields(head.masker, pods)
        self._agent_logs: dict[str, str] = {}

    async def find_trouble(self) -> set[tuple[str, str]]:
        """The light look: which kinds of actor and task have failed, or wait for a node."""
        await self._state.fetch(routes.DEAD_ACTORS, routes.FAILED_TASKS, routes.LIVE_ACTORS, routes.OPEN_TASKS)
        dead, failed, actors, tasks = (
            self._state.read(name, self._fields, now(), (), {})
            for name in (*FAILURES, "pending_actors", "pending_tasks")
        )
        return {
            *((each.class_name, each.reason) for each in dead),
            *((each.name, each.error_type) for each in failed),
            *((each.class_name, each.state) for each in actors),
            *((each.name, each.state) for each in tasks if each.state != "PENDING_ARGS_AVAIL"),
        }

    async def run(
        self, symptoms: Collection[Symptom], serve: ServeInspected | None, ray_version: str, *, repeats: bool
    ) -> None:
        needs, state = {each.need for each in symptoms}, self._state
        await asyncio.gather(state.fetch(routes.NODES), state.fetch_report())
        self._fields.node_ips.update(state.node_ips)
        if (offset := state.report.utc_offset(now())) is not None:
            self._logs.utc_offset = offset
        nodes = self._live_nodes(symptoms, serve)
        surplus = {str(each.detail) for each in symptoms if each.need is Need.NODE_HOLDERS and each.detail}

        async def read_logs(files: list[LogFile], listed: NodeLogs | None = None) -> None:
            texts = await read_files(self._queries, files, ray_version)
            self._agent_logs |= {file.node.ip: texts[file] for file in texts if file.process == "runtime-env-agent"}
            records = self._logs.news(texts, repeats=repeats)
            excerpts = await self._masked(lambda: excerpts_of(records, self._fields))
            await self._on_logs(excerpts, listed.unread(set(files) - texts.keys()) if listed else None)

        if needs - {Need.NODE_HOLDERS}:
            failing = {each.detail for each in symptoms if each.name == "exceptions"}
            await read_logs(self._logs.serve_logs(serve, failing, nodes or _nodes_of(serve)))
        if Need.EVERYTHING in needs:
            files = NodeLogs(self._queries, self._fields)
            processes, _ = await asyncio.gather(
                files.of_processes(nodes[: 1 + MAX_WORKER_NODES]), state.fetch_everything()
            )
            state.teach(self._head.masker)
            await self._hand_over(FAILURES)
            await read_logs([*await files.of_crashes(state.rows(routes.CRASHED_WORKERS), nodes), *processes], files)
            waiting = any(each.name == "demand" for each in symptoms)
            if surplus or waiting:
                await state.fetch_usages(surplus, self._fields)
            await self._hand_over(SOURCES.keys() - FAILURES, surplus)
        elif Need.NODE_HOLDERS in needs:
            if surplus:
                await state.fetch_usages(surplus, self._fields)
            held = state.read("node_holders", self._fields, now(), surplus, {})
            await self._hand_over(("node_holders", "capacity") if held else ("node_holders",), surplus)

    async def _hand_over(self, names: Collection[str], surplus: Collection[str] = ()) -> None:
        unavailable, at = self._state.unavailable(names), now()

        def read() -> dict[str, Any]:
            known = (name for name in sorted(names) if name not in unavailable)
            return {name: self._state.read(name, self._fields, at, surplus, self._agent_logs) for name in known}

        await self._on_state(await self._masked(read), unavailable, self._state.truncated(names))

    async def _masked(self, read: Callable[[], Any]) -> Any:
        return await self._head.masker.masked(self._head.kube, read)

    def _live_nodes(self, symptoms: Collection[Symptom], serve: ServeInspected | None) -> list[Node]:
        """The head, then the workers that a symptom points at, then the rest."""
        named = {each.detail for each in symptoms if each.name in ("unready", "proxy")}
        troubled = (each for each in (serve.deployments if serve else ()) if each.status != "HEALTHY")
        named |= {replica.ip for each in troubled for replica in each.replicas}
        ranked = sorted(
            (row.get("is_head_node") is not True, not {ip, self._fields.pods.get(ip)} & named, Node(id, ip))
            for row in self._state.rows(routes.NODES)
            if identifier(row, "state") == "ALIVE"
            for id, ip in [(identifier(row, "node_id"), identifier(row, "node_ip"))]
        )
        return [node for *_, node in ranked]


def _nodes_of(serve: ServeInspected | None) -> list[Node]:
    """For when Ray cannot list its nodes."""
    return [Node(each.node_id, each.ip) for each in serve.proxies] if serve else []
