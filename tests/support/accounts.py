"""Runs the program as a ServiceAccount, if need be through a relay that notes each request to the API server."""

import json
import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import yaml

from tests.support.node import STATE

REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) (/[^ ?\r\n]*)\S* HTTP/1\.1\r\n")


def account(kube, name, *rules, also=()):
    """A ServiceAccount with those rules in its own namespace, and in those of `also`."""
    kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": kube.namespace}],
    }
    for place in (kube, *also):
        place.apply(common | {"kind": "Role", "rules": list(rules)}, common | {"kind": "RoleBinding"} | binding)


def token_of(kube, name, *audiences, hours=1):
    wish = {"spec": {"audiences": list(audiences), "expirationSeconds": 3600 * hours}}
    return kube.request("POST", kube.path("serviceaccount", name, "token"), wish).json()["status"]["token"]


def kubeconfig(kube, name, folder, server=None, *, hours=1):
    cluster = yaml.safe_load((STATE / "admin.conf").read_text())["clusters"][0]["cluster"]
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": server} if server else cluster}],
        "users": [{"name": name, "user": {"token": token_of(kube, name, hours=hours)}}],
    }
    (file := folder / f"{name}.kubeconfig").write_text(json.dumps(config))
    return file


@contextmanager
def recorded_account(kube, name, folder):
    """Yields the environment of a program that uses the account, and a function that gives its (method, path)s."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.daemon_threads, relay.sent = True, []
        relay.upstream = urlsplit(
            yaml.safe_load((STATE / "admin.conf").read_text())["clusters"][0]["cluster"]["server"]
        )
        file = kubeconfig(kube, name, folder, f"http://127.0.0.1:{relay.server_address[1]}")
        threading.Thread(target=relay.serve_forever).start()

        def requests():
            return {
                (method.decode(), path.decode()) for each in relay.sent for method, path in REQUEST_LINE.findall(each)
            }

        try:
            yield {"KUBECONFIG": str(file)}, requests
        finally:
            relay.shutdown()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        address = self.server.upstream
        tls = ssl.create_default_context(cafile=STATE / "pki/ca.crt")
        self.server.sent.append(sent := bytearray())
        plain = socket.create_connection((address.hostname, address.port))
        with suppress(OSError), tls.wrap_socket(plain, server_hostname=address.hostname) as upstream:
            upstream.settimeout(0.2)
            while True:
                ready = [upstream] if upstream.pending() else select.select([self.request, upstream], [], [])[0]
                # What made the socket readable may have been TLS's own, with nothing in it for us.
                with suppress(TimeoutError):
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    if ready[0] is upstream:
                        self.request.sendall(data)
                    else:
                        sent += data
                        upstream.sendall(data)
