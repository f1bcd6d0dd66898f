"""The nats-server that `run` starts: on loopback, behind a random token, with its files in the data folder."""

import asyncio
import ctypes
import json
import secrets
import shutil
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog

from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel

log = structlog.get_logger()

START_SECONDS = 60
PR_SET_PDEATHSIG = 1


def find() -> str:
    # Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    if program := shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin"):
        return program
    raise UserError("there is no nats-server on PATH; install it (apt or brew install nats-server), or pass --nats-url")


@asynccontextmanager
async def embedded_nats(folder: Path) -> AsyncIterator[str]:
    """Yields its URL. The server is started again if it ends."""
    server = _Server(find(), folder / "nats")
    try:
        await server.start()
        keeper = asyncio.create_task(server.keep())
        try:
            yield server.url
        finally:
            await cancel(keeper)
    finally:
        await server.stop()


class _Server:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._config, self._log = program, folder / "server.conf", folder / "server.log"
        self._process: asyncio.subprocess.Process | None = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        token = secrets.token_hex(16)
        self.url = f"nats://{token}@127.0.0.1:{self._port}"
        config = {
            "listen": f"127.0.0.1:{self._port}",
            "authorization": {"token": token},
            # etcd holds objects of up to 1.5 MiB.
            "max_payload": 4 << 20,
            "jetstream": {"store_dir": str(folder)},
        }
        folder.mkdir(mode=0o700, exist_ok=True)
        self._config.write_text(json.dumps(config, indent=1, ensure_ascii=False))

    async def start(self) -> None:
        with self._log.open("wb") as output:
            # In a session of its own, so that Ctrl-C reaches us first and we stop in order.
            self._process = await asyncio.create_subprocess_exec(
                *(self._program, "-c", self._config),
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
        for _ in range(START_SECONDS * 20):
            if b"Server is ready" in (said := self._log.read_bytes()):
                return
            if self._process.returncode is not None:
                break
            await asyncio.sleep(0.05)
        last = (said.decode(errors="replace").strip().splitlines() or ["it said nothing"])[-1]
        raise UserError(f"nats-server did not start ({last}); see {self._log}")

    async def keep(self) -> None:
        while self._process:
            log.warning("nats-server ended; starting it again", status=await self._process.wait())
            await asyncio.sleep(1)
            try:
                await self.start()
            except UserError as error:
                log.error(str(error))

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.terminate()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), 5)
                self._process.kill()


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
