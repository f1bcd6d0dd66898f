"""What another user of the machine can read over loopback. The requests are made by a process of `nobody`."""

import asyncio
import os
import pwd
import socket
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from rayledger.embedded_nats import embedded_nats
from rayledger_runtime import loopback
from rayledger_runtime.metrics import gauge
from rayledger_runtime.service import BaseService, cancel, host
from rayledger_runtime.settings import Settings
from rayledger_store.service import Store
from tests.support import http
from tests.support.ledger import append, soon
from tests.support.ports import free_port
from tests.support.programs import installed
from tests.support.rayledger import Server
from tests.support.tenants import two_tenants
from tests.support.waiting import eventually

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
NOBODY = {"user": pwd.getpwnam("nobody").pw_uid, "group": pwd.getpwnam("nobody").pw_gid, "extra_groups": [], "cwd": "/"}
PAGES = ["/ui/", "/ui/head", "/ui/object?namespace=ml&kind=RayService&name=chat"]
ROUTES = [*(f"/api/v1/{name}" for name in ("head", "events", "objects", "snapshot", "chain")), *PAGES]


def curl(url, **user):
    command = ["curl", "-qsS", "--noproxy", "*", "--max-time", "60", "-w", "%{http_code}", url]
    text = subprocess.run(command, capture_output=True, text=True, check=True, **user).stdout
    return http.Reply(int(text[-3:]), text[:-3])


class Gauges(BaseService):
    name = "reconciler"

    def metrics(self):
        yield gauge("kuberay_cluster_info", "", "name namespace", {("secret-project", "ml"): 1})
        yield gauge("rayledger_reconciler_active", "", "", {(): 1})

    def waiting_for(self):
        return None

    async def run(self):
        await asyncio.Future()


@asynccontextmanager
async def hosted(folder, nats_url, **flags):
    """Yields a function that fetches a path, or a whole URL."""
    await append(url := f"sqlite:///{folder}/ledger.db", two_tenants().deliveries())
    settings = Settings(listen=f"127.0.0.1:{free_port()}", database_url=url, nats_url=nats_url, **flags)
    store = Store(settings)
    task = asyncio.create_task(host([store, Gauges(settings)], settings))
    try:
        await soon(lambda: store.waiting_for() is None)
        yield lambda path, at=settings.listen, **user: asyncio.to_thread(curl, f"http://{at}{path}", **user)
    finally:
        await cancel(task)


@as_root
async def test_the_store_answers_only_the_user_who_runs_it(tmp_path, nats_url):
    async with hosted(tmp_path, nats_url) as get:
        for path in ROUTES:
            refused = await get(path, **NOBODY)
            assert refused.status == 403 and "the user who runs it" in refused.text, path
        for path in ("/api/v1/events", "/ui/"):
            assert (await get(path)).status == 200
        for path in ("/healthz", "/readyz"):
            assert (await get(path, **NOBODY)).status == 200


@as_root
async def test_a_prometheus_of_another_user_gets_the_metrics_that_name_nothing(tmp_path, nats_url):
    async with hosted(tmp_path, nats_url) as get:
        theirs, ours = await get("/metrics", **NOBODY), await get("/metrics")
    assert theirs.status == 200 and "rayledger_reconciler_active 1" in theirs.text and "rayledger_ready{" in theirs.text
    assert "secret-project" in ours.text and "secret-project" not in theirs.text


@as_root
async def test_others_are_let_in_on_request(tmp_path, nats_url):
    monitor = f"127.0.0.1:{free_port()}"
    async with hosted(tmp_path, nats_url, auth="none", monitor_listen=monitor) as get:
        assert (await get("/api/v1/events", **NOBODY)).status == 200
        assert "secret-project" in (await get("/metrics", monitor, **NOBODY)).text


@as_root
def test_ui_answers_only_the_user_who_runs_it(tmp_path):
    asyncio.run(append(f"sqlite:///{tmp_path}/ledger.db", two_tenants().deliveries()))
    page = Server(["ui", "--ledger", tmp_path / "ledger.db"], None, tmp_path / "ui.log")
    try:
        page.start(wait=False)
        eventually(lambda: "Open http" in page.log(), 120)
        assert curl(f"{page.url}/ui/").status == 200
        assert [curl(page.url + path, **NOBODY).status for path in PAGES] == [403] * len(PAGES)
    finally:
        page.kill()


@as_root
@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize(
    ("bound", "dialled"), [("127.0.0.1",) * 2, ("127.0.0.1", "[::ffff:127.0.0.1]"), ("::1", "[::1]")]
)
def test_a_connection_is_known_by_its_owner(monkeypatch, platform, bound, dialled):
    """What macOS would do, which is to ask psutil, is also run on Linux."""
    monkeypatch.setattr(loopback, "sys", SimpleNamespace(platform=platform))
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        if "[" in dialled:
            pytest.skip("this machine has no IPv6")
    with socket.create_server((bound, 0), family=socket.AF_INET6 if ":" in bound else socket.AF_INET) as server:
        command = ["curl", "-qsg", "--noproxy", "*", f"http://{dialled}:{server.getsockname()[1]}"]
        with subprocess.Popen(command, **NOBODY) as client, server.accept()[0] as accepted:
            ends = accepted.getpeername(), accepted.getsockname()
            accepted.recv(4096)
            assert loopback.is_held_by({NOBODY["user"]}, *ends) and not loopback.is_held_by({0}, *ends)
            # Linux lists a closed connection as root's.
            client.kill()
            client.wait()
            assert not loopback.is_held_by({0, NOBODY["user"]}, *ends)


async def test_the_files_of_the_embedded_nats_are_closed_though_they_were_found_open(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(installed("nats")), prepend=os.pathsep)
    home, file = tmp_path / "nats", tmp_path / "subscriber-url"
    home.mkdir()
    file.touch()
    home.chmod(0o755)
    file.chmod(0o644)
    async with embedded_nats(tmp_path) as url:
        assert {each.name: each.stat().st_mode & 0o077 for each in tmp_path.iterdir()} == {home.name: 0, file.name: 0}
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(b"CONNECT {}\r\nPING\r\n")
        assert b"Authorization Violation" in await reader.read()
        writer.close()
