"""Stand-ins on loopback for API servers, an OIDC issuer and a proxy, which record what they are asked."""

import base64
import json
import ssl
import sys
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import RawTestServer

CREDENTIAL_HEADERS = ("authorization", "impersonate-")


class Call(NamedTuple):
    method: str
    path: str
    headers: list
    """Those that say who calls."""
    certificate: bool


class ApiServer:
    def __init__(self, name):
        self.name, self.url, self.calls = name, "", []
        self.tokens = None
        """Those that it accepts. None is anyone."""
        self.objects = {"/api/v1/namespaces/kube-system": {"metadata": {"uid": f"uid-of-{name}"}}}
        """By path. A number is a status to answer with."""
        self.replies = []
        """Answers to give first."""

    async def answer(self, request):
        headers = sorted((k.lower(), v) for k, v in request.headers.items() if k.lower().startswith(CREDENTIAL_HEADERS))
        self.calls.append(Call(request.method, request.path, headers, bool(request.get_extra_info("peercert"))))
        if self.replies:
            return self.replies.pop(0)
        if self.tokens is not None and request.headers.get("Authorization", "")[7:] not in self.tokens:
            return status(401)
        found = {"name": self.name} if request.path.endswith("/version") else self.objects.get(request.path, 404)
        return status(found) if isinstance(found, int) else web.json_response(found)


class Issuer:
    """Its refresh tokens work once."""

    def __init__(self):
        self.url, self.refresh_token, self.heard, self.issued = "", "refresh-0", [], []
        self.rotates = True

    async def answer(self, request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{self.url}/token"})
        self.heard.append(sent := (await request.post())["refresh_token"])
        if sent != self.refresh_token:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.issued.append(id_token(3600, len(self.heard)))
        reply = {"access_token": "unused", "token_type": "Bearer", "id_token": self.issued[-1]}
        if self.rotates:
            self.refresh_token = reply["refresh_token"] = f"refresh-{len(self.heard)}"
        return web.json_response(reply)


def id_token(seconds, serial=0):
    claims = json.dumps({"exp": int(time.time()) + seconds, "jti": serial, "name": "???>>>"})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


def status(code, **headers):
    return web.json_response({"kind": "Status", "message": f"status {code}"}, status=code, headers=headers)


@asynccontextmanager
async def serving(stand_in, certificates=None):
    tls = None
    if certificates:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.authority)
        tls.load_cert_chain(certificates.certificate, certificates.key)
        tls.verify_mode = ssl.CERT_OPTIONAL
    server = RawTestServer(stand_in.answer)
    await server.start_server(ssl=tls)
    stand_in.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    try:
        yield stand_in
    finally:
        await server.close()


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


def kubeconfig(current, **contexts):
    """Each keyword is a (cluster, user) pair. Its context, cluster and user all have its name."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": cluster} for name, (cluster, _) in contexts.items()],
        "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
    }


def plugin(file, body):
    """An `exec` entry for a program whose Python `body` sets `status`. It counts its runs in FILE.runs."""
    file.write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys, time\n"
        f"with open({f'{file}.runs'!r}, 'a') as log:\n    log.write('.')\n    runs = log.tell()\n"
        f"info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n{body}\n"
        "print(json.dumps({'apiVersion': info['apiVersion'], 'kind': 'ExecCredential', 'status': status}))\n"
    )
    file.chmod(0o755)
    return {"apiVersion": "client.authentication.k8s.io/v1", "command": str(file), "interactiveMode": "Never"}
