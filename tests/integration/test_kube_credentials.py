"""Renewing a credential, and waiting when told to. The API servers and the issuer are stand-ins."""

import asyncio
import json
import time
from subprocess import DEVNULL

import pytest
import yaml
from aiohttp import web

from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from tests.support.api_servers import ApiServer, Issuer, encoded, id_token, kubeconfig, plugin, serving, status
from tests.support.certificates import certificates
from tests.support.programs import installed


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


@pytest.fixture
async def a(tls):
    async with serving(ApiServer("a"), tls) as server:
        yield server


@pytest.fixture
async def b(tls):
    async with serving(ApiServer("b"), tls) as server:
        yield server


@pytest.fixture
async def issuer(tls):
    async with serving(Issuer(), tls) as server:
        yield server


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "config"


@pytest.fixture
def write(file, tls):
    def write(current, **contexts):
        trust = {"certificate-authority-data": encoded(tls.authority)}
        entries = {name: ({"server": server.url} | trust, user) for name, (server, user) in contexts.items()}
        file.write_text(json.dumps(kubeconfig(current, **entries)))

    return write


async def version(kube):
    return (await kube.request("GET", "/version")).checked()["name"]


async def test_a_401_renews_the_first_user_s_token_and_keeps_the_cluster(a, b, write):
    write("a", a=(a, {"token": "old", "as": "viewer"}), b=(b, {"token": "of-b"}))
    async with Kube.connect(None) as kube:
        write("b", a=(a, {"token": "new"}), b=(b, {"token": "of-b"}))
        a.tokens = {"new"}
        assert await version(kube) == "a"
    assert a.calls[-1].headers == [("authorization", "Bearer new"), ("impersonate-user", "viewer")]
    assert not b.calls


@pytest.mark.parametrize("context", [None, "a"])
async def test_a_namesake_for_another_cluster_is_neither_called_nor_lends_its_token(a, b, write, context):
    write("a", a=(a, {"token": "old"}))
    async with Kube.connect(context) as kube:
        write("a", a=(b, {"token": "of-b"}))
        a.tokens = set()
        assert (await kube.request("DELETE", "/api/v1/namespaces/x/pods/y")).status == 401
    assert not b.calls
    assert "of-b" not in str(a.calls)


async def test_a_later_connection_goes_to_the_same_cluster(a, b, write, file):
    write("a", a=(a, {"token": "t"}), b=(b, {"token": "t"}))
    async with Kube.connect(None):
        pass
    for change in (lambda: write("b", a=(a, {"token": "t"}), b=(b, {"token": "t"})), file.unlink):
        change()
        async with Kube.connect(None) as kube:
            assert await version(kube) == "a"


async def test_a_plugin_runs_once_for_all_the_calls_that_its_token_failed(a, write, tmp_path):
    write("a", a=(a, {"exec": plugin(tmp_path / "p", "status = {'token': f't{runs}'}")}))
    async with Kube.connect(None) as one, Kube.connect(None) as other:
        a.tokens = {"t2"}
        assert await asyncio.gather(*(version(kube) for kube in (one, other) * 20)) == ["a"] * 40
    assert (tmp_path / "p.runs").read_text() == ".."


async def test_a_plugin_runs_once_when_its_token_s_time_is_up(a, write, tmp_path):
    body = "year = 2999 if os.path.exists(sys.argv[0] + '.long') else 2001\n"
    body += "status = {'token': f't{runs}', 'expirationTimestamp': f'{year}-01-01T00:00:00Z'}"
    write("a", a=(a, {"exec": plugin(tmp_path / "p", body)}))
    async with Kube.connect(None) as kube:
        (tmp_path / "p.long").touch()
        before, a.calls = len((tmp_path / "p.runs").read_text()), []
        await asyncio.gather(*(version(kube) for _ in range(40)))
    assert [call.headers for call in a.calls] == [[("authorization", f"Bearer t{before + 1}")]] * 40


async def test_a_plugin_that_fails_or_hangs_fails_the_call_and_is_tried_again(a, write, tmp_path):
    body = "if runs == 2: sys.exit('log in first')\nif runs == 3: time.sleep(1)\nstatus = {'token': f't{runs}'}"
    write("a", a=(a, {"exec": plugin(tmp_path / "p", body)}))
    async with Kube.connect(None) as kube:
        a.tokens = {"t3"}
        with pytest.raises(ApiError, match="log in first"):
            await version(kube)
        with pytest.raises(ApiError, match="Timeout"):
            await kube.request("GET", "/version", timeout=0.5)
        assert await version(kube) == "a"


async def test_a_token_file_is_read_again(a, write, tmp_path):
    (tmp_path / "token").write_text("old\n")
    write("a", a=(a, {"tokenFile": "token"}))
    async with Kube.connect(None) as kube:
        (tmp_path / "token").write_text("new\n")
        a.tokens = {"new"}
        assert await version(kube) == "a"


async def test_the_token_of_one_who_impersonates_is_not_handed_on(a, write):
    write("a", a=(a, {"token": "admin", "as": "viewer"}))
    async with Kube.connect(None) as kube:
        assert await kube.authorization() is None


@pytest.mark.parametrize(
    "text", ["users: [{name: a, user: {token: [CANARY]}}]", "users: {token: CANARY", "CANARY", "token: *CANARY"]
)
async def test_an_error_does_not_quote_the_kubeconfig(file, text):
    file.write_text(text)
    with pytest.raises(UserError, match=str(file)) as refusal:
        async with Kube.connect(None):
            pass
    assert "CANARY" not in str(refusal.value)


@pytest.mark.parametrize("text", [None, "", "current-context: ''\nclusters: null"])
async def test_a_pod_s_account_serves_where_no_context_is_chosen(a, tls, file, tmp_path, monkeypatch, text):
    if text is not None:
        file.write_text(text)
    (tmp_path / "token").write_text("of-pod")
    (tmp_path / "ca.crt").write_text(tls.authority.read_text())
    monkeypatch.setattr("rayledger_runtime.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", a.url.rpartition(":")[2])
    async with Kube.connect(None) as kube:
        assert kube.in_cluster
    assert a.calls[-1].headers == [("authorization", "Bearer of-pod")]
    with pytest.raises(UserError, match="--context"):
        async with Kube.connect("named"):
            pass


def oidc(issuer, **more):
    config = {"idp-issuer-url": issuer.url, "client-id": "c", "id-token": id_token(-60), "refresh-token": "refresh-0"}
    return {"auth-provider": {"name": "oidc", "config": config | more}}


def trusting(issuer, tls):
    return oidc(issuer, **{"idp-certificate-authority-data": encoded(tls.authority)})


def saved(file):
    return yaml.safe_load(file.read_text())["users"][0]["user"]["auth-provider"]["config"]


async def kubectl():
    command = [installed("kubernetes") / "kubectl", "get", "--raw", "/version"]
    return await (await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=DEVNULL)).wait()


async def test_an_issuer_that_is_not_trusted_gets_no_refresh_token(a, issuer, write):
    write("a", a=(a, oidc(issuer, **{"client-secret": "s"})))
    assert await kubectl() != 0
    with pytest.raises(UserError, match="certificate"):
        async with Kube.connect(None):
            pass
    assert issuer.heard == []


@pytest.mark.parametrize("rotates", [True, False])
@pytest.mark.parametrize("embedded", [True, False])
async def test_new_tokens_are_saved_for_kubectl(a, issuer, write, file, tls, embedded, rotates):
    issuer.rotates, a.tokens = rotates, issuer.issued
    user = trusting(issuer, tls) if embedded else oidc(issuer, **{"idp-certificate-authority": str(tls.authority)})
    write("a", a=(a, user), y=(a, {"token": "2001-01-01T00:00:00Z", "as": "1e3"}))
    file.rename(target := file.with_name("target"))
    file.symlink_to(target)
    target.chmod(0o640)
    expected = json.loads(file.read_text())
    async with Kube.connect(None) as kube:
        await asyncio.gather(*(version(kube) for _ in range(10)))
    expected["users"][0]["user"]["auth-provider"]["config"] |= {
        "id-token": issuer.issued[0],
        "refresh-token": issuer.refresh_token,
    }
    assert yaml.safe_load(file.read_text()) == expected
    assert (file.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert await kubectl() == 0
    assert issuer.heard == ["refresh-0"]


async def test_a_refresh_token_that_kubectl_saved_meanwhile_is_used(a, issuer, write, file, tls):
    write("a", a=(a, trusting(issuer, tls)))
    async with Kube.connect(None) as kube:
        file.write_text(file.read_text().replace(issuer.issued[0], id_token(-60)))
        assert await kubectl() == 0
        file.write_text(file.read_text().replace(issuer.issued[1], id_token(-60)))
        a.tokens = issuer.issued = []
        assert await version(kube) == "a"
    assert issuer.heard == ["refresh-0", "refresh-1", "refresh-2"]
    assert saved(file)["refresh-token"] == "refresh-3"


async def test_tokens_that_cannot_be_saved_are_kept(a, issuer, write, file, tls, monkeypatch, caplog):
    def read_only(*_):
        raise OSError("read-only file system")

    monkeypatch.setattr("pathlib.Path.replace", read_only)
    write("a", a=(a, trusting(issuer, tls)))
    async with Kube.connect(None) as kube:
        a.tokens = issuer.issued = []
        assert await version(kube) == "a"
    assert issuer.heard == ["refresh-0", "refresh-1"]
    assert "read-only" in caplog.text
    assert [each.name for each in file.parent.iterdir()] == ["config"]


def wait(code, seconds):
    return status(code, **{"Retry-After": str(seconds)})


@pytest.mark.parametrize(
    ("method", "path", "replies", "answer", "calls"),
    [
        ("GET", "/version", [(429, 0), (503, 0)], 200, 3),
        ("POST", "/version", [(429, 0)], 200, 2),
        ("POST", "/version", [(504, 0)], 504, 1),
        ("GET", "/version", [(429, 0)] * 20, 429, 11),
        ("GET", "/version", [(429, 3600)], 429, 1),
        ("GET", "/version", [(429, "soon")], 429, 1),
        ("PUT", "/api/v1/namespaces/x/pods/head:8265/proxy/version", [(429, 0)], 429, 1),
        ("GET", "/api/v1/namespaces/proxy/version", [(429, 0)], 200, 2),
    ],
)
async def test_retry_after(a, write, method, path, replies, answer, calls):
    write("a", a=(a, {"token": "t"}))
    async with Kube.connect(None) as kube:
        a.calls, a.replies = [], [wait(*each) for each in replies]
        assert ((await kube.request(method, path)).status, len(a.calls)) == (answer, calls)


async def test_lists_and_watches_wait_as_long_as_they_are_told(a, write):
    write("a", a=(a, {"token": "t"}))
    a.objects["/api/v1/pods"] = {"items": [], "metadata": {"resourceVersion": "1"}}
    async with Kube.connect(None) as kube:
        a.replies, began = [wait(429, 1)], time.monotonic()
        assert await kube.all("Pod") == []
        assert time.monotonic() - began > 0.99
        a.replies = [wait(429, 0), web.Response()]
        assert [change async for change, _ in kube.watch("Pod", "", "1")] == ["OPENED"]
