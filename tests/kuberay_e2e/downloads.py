"""Gives the pods of one namespace what the service cases would download, on a cluster with no route out.

An admission webhook, which sees only that namespace, changes each new pod in three ways: github.com is a server of
stand-in apps, Python trusts that server's throwaway authority, and images are not pulled again.
"""

import base64
import io
import json
import ssl
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.certificates import certificates

APPS = Path(__file__).with_name("apps")
HOST = "github.com"
NAME = "stand-in-apps"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@contextmanager
def stand_in_downloads(kube, folder):
    (node,) = kube.list("node")
    address = next(each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")
    keys = certificates(folder / "certificates", f"DNS:{HOST}", f"IP:{address}")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(keys.certificate, keys.key)
    with ThreadingHTTPServer((address, 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        authority = keys.authority.read_text()
        kube.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"ca.crt": authority}})
        server.cluster_ip = _expose(kube, *server.server_address)
        kube.request("POST", WEBHOOKS, _webhook(kube, "https://{}:{}".format(*server.server_address), authority))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def archive():
    """Every app, under one top folder as in GitHub's archives."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as zipped:
        for file in APPS.rglob("*.py"):
            zipped.write(file, file.relative_to(APPS.parent))
    return data.getvalue()


def redirected(spec, cluster_ip):
    def container(each):
        return each | {
            "imagePullPolicy": "IfNotPresent",
            "env": [*each.get("env", []), {"name": "REQUESTS_CA_BUNDLE", "value": f"/{NAME}/ca.crt"}],
            "volumeMounts": [*each.get("volumeMounts", []), {"name": NAME, "mountPath": f"/{NAME}"}],
        }

    return spec | {
        "containers": [container(each) for each in spec["containers"]],
        "hostAliases": [*spec.get("hostAliases", []), {"ip": cluster_ip, "hostnames": [HOST]}],
        "volumes": [*spec.get("volumes", []), {"name": NAME, "configMap": {"name": NAME}}],
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send("application/zip", archive())

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        spec = redirected(request["object"]["spec"], self.server.cluster_ip)
        patch = _base64(json.dumps([{"op": "replace", "path": "/spec", "value": spec}]))
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        self._send("application/json", json.dumps(review | {"response": response}).encode())

    def _send(self, content_type, body):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _expose(kube, address, port):
    """The address of a Service that leads from port 443 to the server."""
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": NAME, "labels": {"kubernetes.io/service-name": NAME}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]}],
        "ports": [{"name": "", "port": port}],
    }
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME}, "spec": {"ports": [{"port": 443}]}}
    return kube.apply(endpoints, service)["spec"]["clusterIP"]


def _webhook(kube, url, authority):
    """The namespace owns it, so it goes with the namespace even if this process is killed."""
    uid = kube.get("namespace", kube.namespace)["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": kube.namespace, "uid": uid}
    webhook = {
        "name": f"{NAME}.rayledger.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": _base64(authority)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    return {"metadata": {"name": kube.namespace, "ownerReferences": [owner]}, "webhooks": [webhook]}


def _base64(text):
    return base64.b64encode(text.encode()).decode()
