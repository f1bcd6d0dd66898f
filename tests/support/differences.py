"""The ways in which our objects may differ from KubeRay's, each a row of docs/compatibility.md."""

import json
import re

from rayledger_core.builders.termination import DRAIN_TIMEOUT
from rayledger_core.kube import nested, quantities
from rayledger_core.ray import labels
from rayledger_core.ray.batch_schedulers import TASK_GROUPS
from rayledger_core.ray.tls import WAIT_CONTAINER

USUAL_PORTS = {"client": 10001, "dashboard": 8265, "gcs-server": 6379, "serve": 8000}
MARKS = (labels.KUBERAY_VERSION, labels.RECREATE_HASH, labels.TEMPLATE)


def without_known_differences(kind, theirs, ours):
    """Edits and returns both. Whatever still differs is not on the page."""
    if "containers" in ours["spec"]:
        _stop_as_theirs(theirs["spec"], ours["spec"], head=ours["labels"][labels.NODE_TYPE] == "head")
    if kind == "rayjob":
        # Go writes an empty struct where a field was left out.
        theirs["spec"], ours["spec"] = _without_empty(theirs["spec"]), _without_empty(ours["spec"])
    if kind.startswith("PodGroup"):
        _mark_as_theirs(theirs, ours)
    for obj in (theirs, ours):
        obj["annotations"] = {key: text for key, text in obj["annotations"].items() if key not in MARKS}
        if groups := obj["annotations"].get(TASK_GROUPS):
            obj["annotations"][TASK_GROUPS] = [_with_amounts(each, "minResource") for each in json.loads(groups)]
        if "minResources" in obj["spec"]:
            obj["spec"] = _with_amounts(obj["spec"], "minResources")
        if "containers" in obj["spec"]:
            _tidy_pod(obj["spec"])
        elif kind == "service":
            _sort(obj["spec"], "ports")
    if ours["labels"].get(labels.NODE_TYPE) == "head" and kind == "service":
        declared = {port["name"] for port in theirs["spec"]["ports"]}
        ours["spec"]["ports"] = [
            port
            for port in ours["spec"]["ports"]
            if port["name"] in declared or USUAL_PORTS.get(port["name"]) != port["port"]
        ]
    return theirs, ours


def _mark_as_theirs(theirs, ours):
    """KubeRay's PodGroups have no labels, and those of scheduler-plugins have an owner but no controller."""
    assert theirs["labels"] == {}
    ours["labels"] = {}
    ours["owners"] = [nested.only(owner, *theirs["owners"][0]) for owner in ours["owners"]]


def _without_empty(value):
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_empty(item)) != {}}
    return list(map(_without_empty, value)) if isinstance(value, list) else value


def _with_amounts(holder, field):
    """One quantity can be written in several ways."""
    return holder | {field: {name: quantities.parse(amount) for name, amount in holder[field].items()}}


def _stop_as_theirs(theirs, ours, *, head):
    """Undoes what lets Ray drain, but only where KubeRay's pod shows that the user set nothing."""
    their_ray, ray = theirs["containers"][0], ours["containers"][0]
    ray["args"] = [arg.replace("}; exec ray start", "}; ray start") for arg in ray.get("args", ())]
    if not head and (theirs["terminationGracePeriodSeconds"], ours["terminationGracePeriodSeconds"]) == (30, 40):
        ours["terminationGracePeriodSeconds"] = 30
    if all(each["name"] != DRAIN_TIMEOUT for each in their_ray["env"]):
        ray["env"] = [each for each in ray["env"] if each["name"] != DRAIN_TIMEOUT]
    if "preStop" not in their_ray.get("lifecycle", {}) and ray.get("lifecycle", {}).pop("preStop", None):
        assert ray["args"] == their_ray.get("args", []), "only a command of the user's own needs the hook"
        if not ray["lifecycle"]:
            del ray["lifecycle"]


def _tidy_pod(pod):
    _sort(pod, "volumes")
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        container["env"] = [_tidy_variable(each) for each in container.get("env", ()) if not _is_offered_token(each)]
        container["args"] = [" ".join(arg.split()) for arg in container.get("args", ())]
        container.setdefault("securityContext", {})
        _sort(container, "env")
        _sort(container, "volumeMounts")
        if container["name"] == WAIT_CONTAINER:
            del container["command"], container["args"]
        if container["name"] == "wait-gcs-ready":
            container["args"] = re.search(
                r'([\w.-]+\.svc\.cluster\.local)(?::|" port=")(\d+)', container["args"][0]
            ).groups()
        for probe in ("livenessProbe", "readinessProbe"):
            command = container.get(probe, {}).get("exec", {}).get("command", [""])
            command[-1] = _checks(command[-1]) or command[-1]


def _checks(script):
    """The port, path and timeout of each request that a probe makes, be it with wget or with bash."""
    by_wget = [
        (port, path, wait) for wait, port, path in re.findall(r"-T (\d+) -q -O- http://localhost:(\d+)(\S+)", script)
    ]
    return by_wget or re.findall(r"get (\d+) (/\S+) (\d+)", script)


def _is_offered_token(variable):
    return variable["name"] == "RAY_AUTH_TOKEN" and variable.get("valueFrom", {}).get("secretKeyRef", {}).get(
        "optional"
    )


def _tidy_variable(variable):
    if variable["name"] == "KUBERAY_GEN_RAY_START_CMD":
        return variable | {"value": " ".join(variable["value"].split())}
    if variable["name"] == "RAY_USAGE_STATS_EXTRA_TAGS":
        return variable | {"value": re.sub("kuberay_version=[^;]*", "", variable["value"])}
    return variable


def _sort(parent, field):
    parent[field] = sorted(parent.get(field, ()), key=lambda each: each["name"])
