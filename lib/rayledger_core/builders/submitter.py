"""A job's submitter: a Kubernetes Job, or a sidecar of the head. Its log is the driver's."""

import json

from rayledger_core.builders import auth, containers, metadata
from rayledger_core.builders.services import dashboard_port
from rayledger_core.builders.submitter_script import LOST, RESTARTABLE_SCRIPT, SCRIPT, STATE_FOLDER
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, JobSpec
from rayledger_core.ray.model.retries import submitter_restarts
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

NAME = "ray-job-submitter"
BACKOFF_LIMIT = 2
_RUN_PYTHON = 'exec python -c "$0"'


def dashboard_address(cluster: Json, policy: Policy) -> str:
    return f"{names.head_host(cluster, policy.cluster_domain)}:{dashboard_port(cluster)}"


def submitter_job(job: Json, cluster: Json, policy: Policy, *, job_id: str, incarnation: str) -> Json:
    template = nested.copied(nested.mapping(job, "spec", "submitterPodTemplate")) or {"spec": default_pod(cluster)}
    pod = template["spec"]
    container = pod["containers"][0]
    pod["restartPolicy"] = pod.get("restartPolicy") or "Never"
    runs_our_script = not container.get("command")
    _configure_submitter(job, cluster, pod, container, policy, job_id, dashboard_address(cluster, policy))
    containers.force_env(container, containers.variables(RAYLEDGER_INCARNATION=_literal(incarnation)))
    own_labels = metadata.origin_labels(job) | {labels.CREATED_BY: labels.APP[labels.CREATED_BY]}
    pod_labels = nested.strings(template, "metadata", "labels") | own_labels
    template["metadata"] = nested.mapping(template, "metadata") | {"labels": pod_labels}
    spec = {"backoffLimit": nested.integer(job, "spec", "submitterConfig", "backoffLimit", default=BACKOFF_LIMIT)}
    rules: Json = {}
    if runs_our_script and pod["restartPolicy"] == "Never":
        lost = {"containerName": container["name"], "operator": "In", "values": [LOST]}
        rules = {"podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": lost}]}}
    return metadata.child(job, "Job", names.of(job), own_labels) | {"spec": spec | rules | {"template": template}}


def add_sidecar(job: Json, cluster: Json, policy: Policy, *, job_id: str) -> None:
    pod = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    [container] = default_pod(cluster)["containers"]
    _configure_submitter(job, cluster, pod, container, policy, job_id, f"127.0.0.1:{dashboard_port(cluster)}")
    if restarts := submitter_restarts(job):
        _allow_restarts(pod, container, restarts)
    pod["containers"].append(container)
    pod["restartPolicy"] = "Never"


def _allow_restarts(pod: Json, container: Json, restarts: int) -> None:
    """Rules and not `OnFailure`, under which a submitter that has given up would be restarted for ever."""
    rule = {"action": "Restart", "exitCodes": {"operator": "NotIn", "values": [0, LOST]}}
    container |= {"restartPolicy": "Never", "restartPolicyRules": [rule], "args": [_RUN_PYTHON, RESTARTABLE_SCRIPT]}
    containers.force_env(container, containers.variables(RAYLEDGER_RESTARTS=str(restarts)))
    containers.mount(pod, container, {"name": NAME, "emptyDir": {}}, STATE_FOLDER)


def has_restart_rules(cluster: Json) -> bool:
    return any("restartPolicy" in each for each in _sidecars(cluster))


def remove_restart_rules(cluster: Json) -> None:
    for container in _sidecars(cluster):
        container.pop("restartPolicy", None)
        container.pop("restartPolicyRules", None)


def _sidecars(cluster: Json) -> list[Json]:
    listed = nested.sequence(cluster, "spec", "headGroupSpec", "template", "spec", "containers")
    return [each for each in listed if nested.string(each, "name") == NAME]


def default_pod(cluster: Json) -> Json:
    head = ClusterSpec.at(cluster, "spec").head
    ray = head.ray_container
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    inherited = {key: ray[key] for key in ("image", "imagePullPolicy") if key in ray}
    pod: Json = {"containers": [{"name": NAME, **inherited, "resources": resources}]}
    if pull_secrets := nested.sequence(head.pod_spec, "imagePullSecrets"):
        pod["imagePullSecrets"] = nested.copied(pull_secrets)
    return pod


def _configure_submitter(
    job: Json, cluster: Json, pod: Json, container: Json, policy: Policy, job_id: str, address: str
) -> None:
    variables = {"PYTHONUNBUFFERED": "1", "RAY_DASHBOARD_ADDRESS": address, "RAY_JOB_SUBMISSION_ID": _literal(job_id)}
    if not container.get("command"):
        # The request never passes through a shell. Its variable's name makes the watcher mask all of it.
        variables["RAYLEDGER_SECRET_REQUEST"] = _literal(json.dumps(JobSpec.at(job, "spec").submission(job_id)))
        container["command"] = containers.shell(policy)
        container["args"] = [_RUN_PYTHON, SCRIPT]
    containers.force_env(container, containers.variables(**variables))
    auth.share_with_sidecar(ClusterSpec.at(cluster, "spec").head, container)
    auth.configure(cluster, pod, container)


def _literal(text: str) -> str:
    """The kubelet expands `$(NAME)` in a variable's value, and turns `$$` into `$`."""
    return text.replace("$", "$$")
