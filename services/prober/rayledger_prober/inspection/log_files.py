"""Chooses and fetches the logs of Ray's own processes. Each node's dashboard agent serves them, by way of the head."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from rayledger_core.kube import nested
from rayledger_prober.inspection.queries import TIMEOUT_SECONDS, Queries
from rayledger_prober.logs.ray_files import ROUTE, end_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.inspections import RayProcess

MAX_BYTES = 256 << 10
"""Of the end of one file."""
MAX_SETUP_LOGS = 2

_LINES: dict[RayProcess, int] = {"replica": 1000, "proxy": 500, "raylet": 600, "gcs_server": 600}
_PROCESSES: dict[str, RayProcess] = {
    "dashboard_agent.log": "dashboard-agent",
    "runtime_env_agent.log": "runtime-env-agent",
    "raylet.err": "raylet",
    "raylet.out": "raylet",
    "gcs_server.out": "gcs_server",
    "monitor.log": "autoscaler",
    "monitor.err": "autoscaler",
    "dashboard.log": "dashboard",
    "dashboard_JobHead.log": "dashboard",
    "dashboard_ServeHead.log": "dashboard",
}
_SETUP_LOG = re.compile(r"runtime_env_setup-\w{1,40}\.log")
_IN_LOG_FOLDER = re.compile(r"(?:serve/)?[^/\\\x00-\x1f]{1,250}\.(?:log|out|err)")


class Node(NamedTuple):
    id: str
    ip: str


@dataclass(frozen=True)
class LogFile:
    node: Node
    process: RayProcess
    name: str
    app: str = ""
    deployment: str = ""


class AgentDown(NoAnswer):
    def __init__(self) -> None:
        super().__init__("error", "the head cannot reach the node's dashboard agent")


async def list_files(queries: Queries, node: Node) -> list[str]:
    """Raises NoAnswer. Asking for a file that is not there would put an error in the dashboard's own log."""
    try:
        reply = await queries.json(f"/api/v0/logs?{urlencode({'node_id': node.id, 'timeout': TIMEOUT_SECONDS})}")
    except NoAnswer as error:
        raise AgentDown() if error.http_status == 500 else error from None
    if reply.get("result") is False:
        raise AgentDown
    kinds = nested.mapping(reply, "data", "result")
    return [name for kind in kinds for name in nested.sequence(kinds, kind) if isinstance(name, str)]


def process_logs(node: Node, names: Sequence[str]) -> list[LogFile]:
    setups = sorted(filter(_SETUP_LOG.fullmatch, names))[-MAX_SETUP_LOGS:]
    return [
        *(LogFile(node, process, name) for name, process in _PROCESSES.items() if name in names),
        *(LogFile(node, "runtime-env-setup", name) for name in setups),
    ]


def worker_log(node: Node, names: Sequence[str], worker_id: str) -> LogFile | None:
    own = (name for name in names if name.startswith(f"worker-{worker_id}-") and name.endswith(".err"))
    return next((LogFile(node, "worker", name) for name in own), None)


async def read_files(queries: Queries, files: Iterable[LogFile], ray_version: str) -> dict[LogFile, str]:
    """The end of each file that could be read."""
    wanted = [file for file in files if _IN_LOG_FOLDER.fullmatch(file.name)]
    texts = await asyncio.gather(*(_read(queries, file, ray_version) for file in wanted))
    return {file: text for file, text in zip(wanted, texts, strict=True) if text is not None}


async def _read(queries: Queries, file: LogFile, ray_version: str) -> str | None:
    query = {"node_id": file.node.id, "filename": file.name, "lines": _LINES.get(file.process, 300)}
    try:
        body = await queries.body(f"{ROUTE}?{urlencode(query)}&timeout={TIMEOUT_SECONDS}&format=text")
    except NoAnswer:
        return None
    lines = end_of(body, ray_version, MAX_BYTES)
    return None if lines is None else lines.decode(errors="replace")
