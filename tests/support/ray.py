"""Looks at, and breaks, a running Ray head."""

import base64

from tests.support.kube import name_of


def head_pod(kube):
    """The namespace's only head pod. Until there is exactly one, `eventually` keeps waiting."""
    heads = kube.pods("ray.io/node-type=head")
    assert len(heads) == 1, f"head pods: {[name_of(head) for head in heads]}"
    return heads[0]


def worker_pods(kube, *, ready=False):
    return kube.pods("ray.io/node-type=worker", ready=ready)


def dashboard(kube, path, method="GET", body=None, *, head=None, timeout=30):
    """Call a head's dashboard with the token that the pod was given."""
    head = head or head_pod(kube)
    return kube.http(
        f"pod/{name_of(head)}", 8265, path, method, body, headers=token_header(kube, head), timeout=timeout
    )


def token_header(kube, head):
    token = _token(kube, head)
    return {"x-ray-authorization": f"Bearer {token}"} if token else {}


def serve_apps(kube, *, head=None):
    """Ray's own account of its applications, by name."""
    reply = dashboard(kube, "/api/serve/applications/", head=head)
    assert reply.status == 200, reply
    return reply.json()["applications"]


def kill_gcs(kube, *, head=None):
    """Kill gcs_server, so that the head's container exits and restarts with no state."""
    head = head or head_pod(kube)
    kube.exec(head, "sh", "-c", "kill -KILL $(pgrep -x gcs_server)", container=head["spec"]["containers"][0]["name"])


def _token(kube, pod):
    for variable in pod["spec"]["containers"][0].get("env", []):
        if variable["name"] == "RAY_AUTH_TOKEN":
            if "value" in variable:
                return variable["value"]
            source = variable["valueFrom"]["secretKeyRef"]
            return base64.b64decode(kube.get("secret", source["name"])["data"][source["key"]]).decode()
    return None
