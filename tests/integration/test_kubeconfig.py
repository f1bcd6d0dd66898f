"""A kubeconfig leads rayledger where it leads the real kubectl, as the same user. The API servers are stand-ins."""

import asyncio
import json
import os
import random
import shutil
from subprocess import DEVNULL
from types import SimpleNamespace

import pytest
import yaml

from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube
from tests.support.api_servers import ApiServer, encoded, id_token, kubeconfig, plugin, serving
from tests.support.certificates import certificates
from tests.support.programs import installed

CASES = {}


def case(reached):
    """Registers a function that returns the files of KUBECONFIG. `reached` is None if both must refuse."""
    return lambda function: CASES.setdefault(function.__name__, (function, reached))


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1", "DNS:api.test")


@pytest.fixture
async def w(tmp_path, monkeypatch, tls):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "configs").mkdir()
    async with (
        serving(ApiServer("a"), tls) as a,
        serving(ApiServer("b"), tls) as b,
        serving(ApiServer("plain")) as plain,
        serving(ApiServer("proxy")) as proxy,
        serving(ApiServer("nowhere")) as nowhere,
    ):
        # With no cluster, kubectl would dial localhost:8080.
        monkeypatch.setenv("KUBERNETES_MASTER", nowhere.url)
        world = SimpleNamespace(folder=folder, tls=tls, env=monkeypatch.setenv, context=None, plain=plain, proxy=proxy)
        world.servers = a, b, plain, proxy
        world.a, world.b = ({"server": x.url, "certificate-authority-data": encoded(tls.authority)} for x in (a, b))
        world.A = kubeconfig("a", a=(world.a, {"token": "of-a"}))
        world.B = kubeconfig("b", b=(world.b, {"token": "of-b"}))
        world.user = lambda user: [kubeconfig("a", a=(world.a, user))]
        world.cluster = lambda cluster: [kubeconfig("a", a=(cluster, {"token": "of-a"}))]
        yield world


@case("a")
def the_first_current_context(w):
    return [w.A, w.B]


@case("a")
def an_empty_second_file(w):
    return [w.A, ""]


@case("b")
def empty_and_missing_files_first(w):
    return ["", None, "# nothing\n", w.B]


@case("a")
def an_empty_current_context_later(w):
    return [w.A, w.B | {"current-context": ""}]


@case("b")
def an_empty_current_context_first(w):
    return [w.A | {"current-context": ""}, w.B]


@case("b")
def a_file_that_only_chooses(w):
    return [{"current-context": "b", "clusters": None, "users": None, "contexts": None}, w.A, w.B]


@case("a")
def namesakes_are_not_blended(w):
    return [w.A, kubeconfig("a", a=(w.b, {"token": "of-b", "as": "other"}))]


@case("b")
def a_named_context(w):
    w.context = "b"
    return [w.A, w.B]


@case(None)
def a_named_context_that_is_missing(w):
    w.context = "c"
    return [w.A, w.B]


@case(None)
def a_current_context_that_is_missing(w):
    return [w.A | {"current-context": "c"}, w.B]


@case(None)
def no_current_context(w):
    return [w.A | {"current-context": ""}]


@case(None)
def a_broken_second_file(w):
    return [w.A, "clusters: [}"]


@case(None)
def one_name_twice_in_a_file(w):
    return [w.A | {"clusters": [{"name": "a", "cluster": w.a}, {"name": "a", "cluster": w.b}]}]


@case("a")
def two_documents(w):
    return [yaml.safe_dump_all([w.A, w.B])]


@case("a")
def json_with_tabs(w):
    return [json.dumps(w.A, indent="\t")]


@case("b")
def the_home_folder(w):
    (w.folder.parent / ".kube").mkdir()
    (w.folder.parent / ".kube/config").write_text(json.dumps(w.B))
    return []


@case("a")
def paths_relative_to_their_own_file(w):
    for file in w.tls:
        shutil.copy(file, w.folder)
    user = {"client-certificate": "tls.crt", "client-key": "./tls.key"}
    (w.folder.parent / "first").write_text("current-context: a")
    return [
        w.folder.parent / "first",
        kubeconfig("", a=({"server": w.a["server"], "certificate-authority": "ca.crt"}, user)),
    ]


@case("a")
def an_embedded_client_certificate(w):
    return w.user({"client-certificate-data": encoded(w.tls.certificate), "client-key-data": encoded(w.tls.key)})


@case("a")
def a_path_after_the_server(w):
    return w.cluster(w.a | {"server": w.a["server"] + "/k8s/clusters/c-1/"})


@case("a")
def another_server_name(w):
    return w.cluster(w.a | {"tls-server-name": "api.test"})


@case(None)
def a_wrong_server_name(w):
    return w.cluster(w.a | {"tls-server-name": "other.test"})


@case(None)
def an_unknown_authority(w):
    return w.cluster({"server": w.a["server"]})


@case("a")
def no_verification(w):
    return w.cluster({"server": w.a["server"], "insecure-skip-tls-verify": True})


@case(None)
def no_verification_beside_an_authority(w):
    return w.cluster(w.a | {"insecure-skip-tls-verify": True})


@case("a")
def impersonation(w):
    return w.user({"token": "t", "as": "viewer"})


@case("a")
def impersonation_in_full(w):
    extra = {"acme.com/project": ["x", "z"]}
    return w.user({"token": "t", "as": "viewer", "as-uid": "7", "as-groups": ["g", "h"], "as-user-extra": extra})


@case(None)
def groups_to_impersonate_but_no_user(w):
    return w.user({"token": "t", "as-groups": ["g"]})


@case("a")
def a_token_file_with_a_newline(w):
    (w.folder / "token").write_text("from-file\n")
    return w.user({"tokenFile": "token"})


@case("a")
def a_token_file_beside_a_token(w):
    (w.folder / "token").write_text("from-file")
    return w.user({"token": "inline", "tokenFile": "token"})


@case(None)
def a_missing_token_file(w):
    return w.user({"tokenFile": "token"})


@case(None)
def a_token_of_two_lines(w):
    return w.user({"token": "one\ntwo"})


@case("a")
def a_password(w):
    return w.user({"username": "me", "password": "pä:ss"})


@case("a")
def a_relative_plugin(w):
    return w.user({"exec": plugin(w.folder / "plugin", "status = {'token': 'made'}") | {"command": "./plugin"}})


@case("a")
def a_plugin_on_the_path_with_arguments_and_variables(w):
    w.env("PATH", f"{w.folder}{os.pathsep}{os.environ['PATH']}")
    made = plugin(w.folder / "plugin", "status = {'token': sys.argv[1] + os.environ['X']}")
    return w.user({"exec": made | {"command": "plugin", "args": ["x"], "env": [{"name": "X", "value": "z"}]}})


@case("a")
def a_plugin_that_is_told_the_cluster(w):
    body = "c = info['spec']['cluster']\n"
    body += "status = {'token': c['server'] + c['config']['x'] + c['certificate-authority-data']}"
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"x": "z"}}]
    user = {"exec": plugin(w.folder / "plugin", body) | {"provideClusterInfo": True}}
    return [kubeconfig("a", a=(w.a | {"extensions": extensions}, user))]


@case("a")
def a_plugin_with_a_certificate_and_a_token(w):
    made = {
        "token": "t",
        "clientCertificateData": w.tls.certificate.read_text(),
        "clientKeyData": w.tls.key.read_text(),
    }
    return w.user({"exec": plugin(w.folder / "plugin", f"status = {made}")})


@case("a")
def a_token_beside_a_plugin(w):
    return w.user({"token": "inline", "exec": plugin(w.folder / "plugin", "status = {'token': 'made'}")})


@case(None)
def a_plugin_that_fails(w):
    return w.user({"exec": plugin(w.folder / "plugin", "sys.exit('log in first')")})


@case(None)
def a_plugin_that_gives_nothing(w):
    return w.user({"exec": plugin(w.folder / "plugin", "status = {}")})


@case("a")
def a_valid_id_token(w):
    config = {"idp-issuer-url": w.b["server"], "client-id": "c", "id-token": id_token(3600)}
    return w.user({"auth-provider": {"name": "oidc", "config": config}})


@case(None)
def an_unknown_provider(w):
    return w.user({"token": "t", "auth-provider": {"name": "other"}})


@case("a")
def no_proxy_for_loopback(w):
    w.env("HTTPS_PROXY", w.proxy.url)
    return [w.A]


@case("proxy")
def the_cluster_s_own_proxy_even_for_loopback(w):
    w.env("NO_PROXY", "*")
    return [kubeconfig("a", a=({"server": w.plain.url, "proxy-url": w.proxy.url}, {}))]


def beyond_loopback(reached, **variables):
    """0.0.0.0 leads to this machine, but is not a loopback address."""

    def files(w):
        port = w.plain.url.rpartition(":")[2]
        for name, value in variables.items():
            w.env(name, value.format(proxy=w.proxy.url, bare=w.proxy.url[7:], plain=w.plain.url, port=port))
        return w.cluster({"server": f"http://0.0.0.0:{port}"})

    CASES[" ".join(f"{name}={value}" for name, value in variables.items())] = files, reached


beyond_loopback("proxy", HTTP_PROXY="{proxy}")
beyond_loopback("proxy", http_proxy="{bare}")
beyond_loopback("proxy", HTTP_PROXY="{proxy}", http_proxy="{plain}")
beyond_loopback("plain", HTTPS_PROXY="{proxy}", ALL_PROXY="{proxy}")
beyond_loopback("plain", HTTP_PROXY="{proxy}", NO_PROXY="x.test, 0.0.0.0/8")
beyond_loopback("plain", HTTP_PROXY="{proxy}", no_proxy="0.0.0.0:{port}")
beyond_loopback("plain", HTTP_PROXY="{proxy}", NO_PROXY="x.test,*")
beyond_loopback("proxy", HTTP_PROXY="{proxy}", NO_PROXY="0.0.0.0:1,10.0.0.0/8")


def write(w, files):
    paths = [file if isinstance(file, os.PathLike) else w.folder / str(i) for i, file in enumerate(files)]
    for path, file in zip(paths, files, strict=True):
        if isinstance(file, str | dict):
            path.write_text(file if isinstance(file, str) else yaml.safe_dump(file))
    w.env("KUBECONFIG", os.pathsep.join(map(str, paths)))


def heard(w):
    """Where the last request went, and as whom."""
    found = [(each.name, each.calls[-1].headers, each.calls[-1].certificate) for each in w.servers if each.calls]
    for each in w.servers:
        each.calls.clear()
    return found


async def both(w):
    named = ["--context", w.context] if w.context else []
    kubectl = [installed("kubernetes") / "kubectl", "get", "--raw", "/version", *named]
    await (await asyncio.create_subprocess_exec(*kubectl, stdin=DEVNULL, stdout=DEVNULL)).wait()
    theirs = heard(w)
    try:
        async with Kube.connect(w.context):
            pass
    except UserError as error:
        assert "\n" not in str(error)
    return heard(w), theirs


@pytest.mark.parametrize("name", CASES)
async def test_as_kubectl_does(w, name):
    files, reached = CASES[name]
    write(w, files(w))
    ours, theirs = await both(w)
    assert [each[0] for each in theirs] == ([reached] if reached else [])
    assert ours == theirs


@pytest.mark.parametrize("seed", range(8))
async def test_any_files_merge_as_for_kubectl(w, seed):
    chance = random.Random(seed)

    def some(kind, make):
        return [{"name": name, kind: make()} for name in "xz" if chance.random() < 0.6]

    def file():
        return {
            "current-context": chance.choice(["", "x", "z"]),
            "contexts": some("context", lambda: {"cluster": chance.choice("xz"), "user": chance.choice("xz")}),
            "clusters": some("cluster", lambda: chance.choice([w.a, w.b])),
            "users": some("user", lambda: {"token": str(chance.random())}),
        }

    last = kubeconfig("x", x=(w.a, {"token": "x"}), z=(w.b, {"token": "z"}))
    write(w, [*(chance.choice([file(), file(), "", None]) for _ in range(3)), last])
    ours, theirs = await both(w)
    assert ours == theirs != []
