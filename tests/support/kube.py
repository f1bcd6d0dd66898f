"""A small blocking Kubernetes client for one namespace. Objects are plain dicts."""

import base64
import functools
import ssl
import subprocess
import tempfile
from urllib.parse import urlencode

import yaml

from rayledger_core.ray.kinds import kind_of
from tests.support import http
from tests.support.node import STATE

KINDS = {
    "v1": "configmap event namespace node persistentvolume persistentvolumeclaim pod resourcequota secret service"
    " serviceaccount",
    "apiextensions.k8s.io/v1": "customresourcedefinition",
    "apps/v1": "deployment statefulset",
    "batch/v1": "job",
    "cert-manager.io/v1": "certificate issuer",
    "coordination.k8s.io/v1": "lease",
    "discovery.k8s.io/v1": "endpointslice",
    "flowcontrol.apiserver.k8s.io/v1": "flowschema",
    "gateway.networking.k8s.io/v1": "gateway httproute",
    "kueue.x-k8s.io/v1beta2": "workload.kueue.x-k8s.io",
    "networking.k8s.io/v1": "ingress networkpolicy",
    "policy/v1": "poddisruptionbudget",
    "ray.io/v1": "raycluster raycronjob rayjob rayservice",
    "rbac.authorization.k8s.io/v1": "clusterrole clusterrolebinding role rolebinding",
    "route.openshift.io/v1": "route",
    "scheduling.volcano.sh/v1beta1": "podgroup.scheduling.volcano.sh",
    "scheduling.x-k8s.io/v1alpha1": "podgroup.scheduling.x-k8s.io",
}
API_VERSIONS = {kind: version for version, kinds in KINDS.items() for kind in kinds.split()}
PLURALS = {kind: f"{kind.partition('.')[0]}s" for kind in API_VERSIONS} | {
    "ingress": "ingresses",
    "networkpolicy": "networkpolicies",
}
SINGULARS = {plural: kind for kind, plural in PLURALS.items()}
CLUSTER_WIDE = {
    "clusterrole",
    "clusterrolebinding",
    "customresourcedefinition",
    "flowschema",
    "namespace",
    "node",
    "persistentvolume",
}


class ApiError(OSError):
    def __init__(self, what, reply):
        super().__init__(f"{what}: {reply.status} {reply.text[:1000]}")
        self.status = reply.status


class Kube:
    """A kind may be written `RayService`, `rayservice` or `rayservices`."""

    def __init__(self, namespace):
        self.namespace = namespace

    def request(self, method, path, body=None, *, headers=None, **query):
        server, tls = credentials()
        url = f"{server}{path}?{urlencode({key: value for key, value in query.items() if value is not None})}"
        reply = http.request(url, method, body, headers=headers, timeout=60, tls=tls)
        if reply.status >= 300:
            raise ApiError(f"{method} {path}", reply)
        return reply

    def path(self, kind, *rest):
        kind = SINGULARS.get(kind.lower(), kind.lower())
        if kind not in API_VERSIONS:
            raise ValueError(f"unknown kind {kind}: add it to KINDS")
        version = API_VERSIONS[kind]
        scope = [] if kind in CLUSTER_WIDE else ["namespaces", self.namespace]
        return "/".join(["/api" if version == "v1" else "/apis", version, *scope, PLURALS[kind], *filter(None, rest)])

    def apply(self, *manifests):
        """Create or update each by server-side apply, and return the last as stored."""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        for manifest in manifests:
            path = self.path(kind_of(manifest), manifest["metadata"]["name"])
            reply = self.request("PATCH", path, manifest, headers=headers, fieldManager="test", force="true")
        return reply.json()

    def get(self, kind, name):
        return self.request("GET", self.path(kind, name)).json()

    def find(self, kind, name):
        """The object, or None."""
        return _unless_missing(lambda: self.get(kind, name))

    def list(self, kind, labels=None, fields=None):
        """`labels` and `fields` are selectors, such as "ray.io/node-type=head"."""
        return self.request("GET", self.path(kind), labelSelector=labels, fieldSelector=fields).json()["items"]

    def patch(self, kind, name, patch, subresource=None):
        """A dict is a merge patch and a list is a JSON Patch."""
        headers = {"Content-Type": f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"}
        return self.request("PATCH", self.path(kind, name, subresource), patch, headers=headers).json()

    def delete(self, kind, name=None, *, grace=None):
        """Ask for its deletion, if it exists, and do not wait. With no name, all of that kind."""
        _unless_missing(lambda: self.request("DELETE", self.path(kind, name), gracePeriodSeconds=grace))

    def pods(self, labels=None, *, ready=False):
        """The pods that are not being deleted."""
        pods = [pod for pod in self.list("pod", labels) if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in pods if not ready or is_ready(pod)]

    def events(self, name=None, reason=None):
        wanted = {"involvedObject.name": name, "reason": reason}
        return self.list("event", fields=",".join(f"{key}={value}" for key, value in wanted.items() if value))

    def logs(self, pod, container=None, *, previous=False, tail=None):
        query = {"container": container, "previous": str(previous).lower(), "tailLines": tail}
        return self.request("GET", self.path("pod", name_of(pod), "log"), **query).text

    def exec(self, pod, *command, container=None, check=True):
        """The command's output. This starts kubectl, so keep it out of polling loops."""
        return self.kubectl(
            "exec", name_of(pod), *(["-c", container] if container else []), "--", *command, check=check
        )

    def kubectl(self, *arguments, check=True):
        done = subprocess.run(
            ["kubectl", "-n", self.namespace, *arguments], capture_output=True, text=True, timeout=120
        )
        assert not check or done.returncode == 0, f"kubectl {' '.join(arguments)}: {done.stdout}{done.stderr}"
        return done.stdout

    def http(self, target, port, path="/", method="GET", body=None, *, headers=None, timeout=10):
        """Call "service/NAME" or "pod/NAME" directly."""
        kind, name = target.split("/")
        if kind == "pod":
            host = self.get("pod", name)["status"]["podIP"]
        else:
            host = f"{name}.{self.namespace}.svc.cluster.local."
        return http.request(f"http://{host}:{port}{path}", method, body, headers=headers, timeout=timeout)


def name_of(thing):
    return thing if isinstance(thing, str) else thing["metadata"]["name"]


def condition(resource, kind):
    """That condition of the object's status, or an empty dict."""
    return next((found for found in resource.get("status", {}).get("conditions") or [] if found["type"] == kind), {})


def is_ready(resource):
    return condition(resource, "Ready").get("status") == "True"


def _unless_missing(call):
    try:
        return call()
    except ApiError as error:
        if error.status != 404:
            raise
        return None


@functools.cache
def credentials():
    config = yaml.safe_load((STATE / "admin.conf").read_text())
    user = config["users"][0]["user"]
    tls = ssl.create_default_context(cafile=STATE / "pki/ca.crt")
    with tempfile.NamedTemporaryFile() as pem:
        pem.write(base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"]))
        pem.flush()
        tls.load_cert_chain(pem.name)
    return config["clusters"][0]["cluster"]["server"], tls
