"""Makes, describes and removes the namespace of a test."""

from contextlib import suppress
from uuid import uuid4

import yaml

from tests.support.kube import ApiError, Kube, is_ready, name_of
from tests.support.node import kill_containers
from tests.support.waiting import eventually

SLOT_LABEL = "test-slot"


def create_namespace(slot):
    kube = Kube(f"test-{uuid4().hex[:6]}")
    metadata = {"name": kube.namespace, "labels": {SLOT_LABEL: str(slot)}}
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    # Pods are refused until it exists.
    eventually(lambda: kube.find("serviceaccount", "default"), interval=0.05)
    return kube


def remove_namespaces(slots):
    """Remove those made in these slots, including any that a killed test run left behind."""
    selector = f"{SLOT_LABEL} in ({','.join(map(str, slots))})"
    namespaces = Kube("default").request("GET", "/api/v1/namespaces", labelSelector=selector).json()["items"]
    for namespace in namespaces:
        remove_namespace(Kube(name_of(namespace)))


def remove_namespace(kube):
    kube.delete("namespace", kube.namespace)  # First, so that nothing can be created in it.
    for kind in ("rayservice", "rayjob", "raycluster", "job", "pod", "service", "secret", "configmap"):
        for item in _existing(kube, kind):
            if item["metadata"].get("finalizers"):
                with suppress(ApiError):
                    kube.patch(kind, name_of(item), {"metadata": {"finalizers": None}})
    # A killed operator leaves its Lease, which would look live to the next test.
    for kind in ("rayservice", "rayjob", "raycluster", "pod", "lease"):
        kube.delete(kind, grace=0)
    eventually(lambda: not kill_containers(kube.namespace))
    with suppress(ApiError):
        kube.patch("namespace", kube.namespace, {"metadata": {"labels": {SLOT_LABEL: None}}})


def _existing(kube, kind):
    try:
        return kube.list(kind)
    except ApiError as error:
        if error.status != 404:
            raise
        return []


def describe(kube):
    """What a reader of a failed test needs: statuses, Events and the logs of troubled pods."""
    lines = []
    for kind in ("rayservice", "raycluster"):
        for item in _existing(kube, kind):
            lines += [f"{kind}/{name_of(item)}", yaml.safe_dump({"status": item.get("status")})]
    for pod in kube.list("pod"):
        lines += _describe_pod(kube, pod)
    events = sorted(kube.events(), key=lambda event: event["metadata"]["creationTimestamp"])
    for event in events[-30:]:
        when, about = event["metadata"]["creationTimestamp"], event["involvedObject"].get("name")
        lines.append(f"{when} {about} {event.get('reason')}: {event.get('message')}")
    return "\n".join(lines)


def _describe_pod(kube, pod):
    status = pod["status"]
    yield f"pod/{name_of(pod)} {status['phase']} ready={is_ready(pod)}"
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        yield f"  {container['name']} restarts={container['restartCount']} {container['state']}"
        if not container["ready"] or container["restartCount"]:
            with suppress(ApiError):
                log = kube.logs(pod, container["name"], previous=bool(container["restartCount"]), tail=15)
                yield from (f"    | {line}" for line in log.splitlines())
