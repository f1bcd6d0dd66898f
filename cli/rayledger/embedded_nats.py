"""The nats-server that `run` starts: on loopback, behind random passwords, with its files in the data folder."""

import asyncio
import ctypes
import json
import os
import re
import secrets
import shutil
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog

from rayledger_proto.subjects import TOPICS
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel

log = structlog.get_logger()

START_SECONDS = 60
FULL_BYTES = 1 << 20
PR_SET_PDEATHSIG = 1
# A read of one topic loads every block that has a match. Near this limit, nats-server 2.12 and later drop them.
DEFAULT_ENV = {"GOMEMLIMIT": "256MiB"}
SUBSCRIBER_FILE = "subscriber-url"
SUBSCRIBER_RIGHTS = {
    "subscribe": [*(f"rayledger.*.{topic}.*" for topic in (*TOPICS, "heartbeat")), "_INBOX.>"],
    "publish": ["$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", "$JS.API.CONSUMER.>", "$JS.ACK.>", "$JS.FC.>"],
}


def find() -> str:
    # Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    if program := shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin"):
        return program
    raise UserError(
        "there is no nats-server on PATH", "install it (apt or brew install nats-server), or pass --nats-url"
    )


@asynccontextmanager
async def embedded_nats(folder: Path, port: int | None = None) -> AsyncIterator[str]:
    """Yields its URL. The server is started again if it ends."""
    server = _Server(find(), folder, port)
    try:
        await server.start()
        supervisors = [asyncio.create_task(job) for job in (server.restart_on_exit(), server.restart_after_full_disk())]
        try:
            yield server.url
        finally:
            await cancel(*supervisors)
    finally:
        await server.stop()


class _Server:
    def __init__(self, program: str, folder: Path, port: int | None) -> None:
        home, subscriber_file = folder / "nats", folder / SUBSCRIBER_FILE
        self._program, self._config, self._log = program, home / "server.conf", home / "server.log"
        self._previous_log = home / "server.previous.log"
        self._process: asyncio.subprocess.Process | None = None
        last_port, subscriber_password = _last_subscriber(subscriber_file)
        address, password = f"127.0.0.1:{_choose_port(port, last_port)}", secrets.token_hex(16)
        self.url = f"nats://rayledger:{password}@{address}"
        users = [
            {"user": "rayledger", "password": password},
            {"user": "subscriber", "password": subscriber_password, "permissions": SUBSCRIBER_RIGHTS},
        ]
        config = {
            "listen": address,
            "authorization": {"users": users},
            # etcd holds objects of up to 1.5 MiB.
            "max_payload": 4 << 20,
            "jetstream": {"store_dir": str(home)},
        }
        home.mkdir(mode=0o700, exist_ok=True)
        home.chmod(0o700)
        self._config.write_text(json.dumps(config, indent=1, ensure_ascii=False))
        # A new file, since another user may have the old one open.
        subscriber_file.unlink(missing_ok=True)
        subscriber_file.touch(mode=0o600)
        subscriber_file.write_text(f"nats://subscriber:{subscriber_password}@{address}\n")

    async def start(self) -> None:
        with self._log.open("wb") as output:
            # In a session of its own, so that Ctrl-C reaches us first and we stop in order.
            self._process = await asyncio.create_subprocess_exec(
                *(self._program, "-c", self._config),
                env=DEFAULT_ENV | dict(os.environ),
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
        for _ in range(START_SECONDS * 20):
            if b"Server is ready" in (logged := self._log.read_bytes()):
                return
            if self._process.returncode is not None:
                break
            await asyncio.sleep(0.05)
        last = (logged.decode(errors="replace").strip().splitlines() or ["it said nothing"])[-1]
        raise UserError(f"nats-server did not start ({last})", f"see {self._log}")

    async def restart_on_exit(self) -> None:
        while self._process:
            status = await self._process.wait()
            with suppress(OSError):
                self._log.replace(self._previous_log)
            log.warning("nats-server ended; starting it again", status=status, its_log=str(self._previous_log))
            await asyncio.sleep(1)
            try:
                await self.start()
            except (UserError, OSError) as error:
                log.error(str(error))

    async def restart_after_full_disk(self) -> None:
        """nats-server 2.9 hangs after a write that finds no room, even once there is room again."""
        was_full = False
        while True:
            await asyncio.sleep(1)
            with suppress(OSError):
                free = shutil.disk_usage(self._log.parent).free
                was_full |= free < FULL_BYTES
                if was_full and free > 8 * FULL_BYTES and self._process:
                    was_full = False
                    self._process.kill()

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.terminate()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), 5)
                self._process.kill()


def _last_subscriber(file: Path) -> tuple[int, str]:
    """The port and password of the last run, so that a subscriber's URL keeps working."""
    with suppress(OSError, ValueError):
        if found := re.fullmatch(r"nats://subscriber:(\w+)@127\.0\.0\.1:(\d{1,5})\s*", file.read_text()):
            return int(found[2]), found[1]
    return 0, secrets.token_hex(16)


def _choose_port(wanted: int | None, last: int) -> int:
    try:
        return _free_port(wanted or last)
    except (OSError, OverflowError):
        if wanted:
            raise UserError(f"cannot listen on port {wanted}", "pass another --nats-port") from None
    log.warning(f"NATS's last port is taken, so the URL in {SUBSCRIBER_FILE} has changed", port=last)
    return _free_port(0)


def _free_port(port: int) -> int:
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
