"""The Job that removes a deleted cluster's state from Redis."""

import shlex

from rayledger_core.builders import containers, metadata, pods
from rayledger_core.ray import kueue, labels, names
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

# `username` is passed only when there is one, since older releases of Ray lack the parameter.
_SCRIPT = """\
import os, sys
from urllib.parse import urlsplit
from ray._private.gcs_utils import cleanup_redis_storage

address = os.environ.get("RAY_REDIS_ADDRESS", "").split(",")[0].strip()
url = urlsplit(address if "://" in address else "redis://" + address)
username = os.environ.get("REDIS_USERNAME") or url.username
cleaned = cleanup_redis_storage(
    host=url.hostname,
    port=url.port or 6379,
    password=os.environ.get("REDIS_PASSWORD") or url.password or "",
    use_ssl=url.scheme == "rediss",
    storage_namespace=os.environ["RAY_external_storage_namespace"],
    **({"username": username} if username else {}),
)
sys.exit(0 if cleaned else "Ray could not remove the state of this cluster from Redis")
"""

_ONLY_FOR_A_HEAD = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "ports")


def redis_cleanup_job(cluster: Json, policy: Policy) -> Json:
    """Runs in a copy of the head, which has the image, credentials and network access that Redis needs."""
    name = names.redis_cleanup_job(names.of(cluster))
    head = pods.base_head_pod(cluster, policy, name=name)
    container = {key: value for key, value in head["spec"]["containers"][0].items() if key not in _ONLY_FOR_A_HEAD}
    container["command"] = containers.shell(policy)
    container["args"] = [f"exec python -c {shlex.quote(_SCRIPT)}"]
    container["resources"] = containers.fixed_resources("200m", "256Mi")
    retries = containers.variables(RAY_redis_db_connect_retries="120", RAY_redis_db_connect_wait_milliseconds="500")
    containers.default_env(container, retries)
    job_labels = head["metadata"]["labels"] | {labels.NODE_TYPE: labels.REDIS_CLEANUP}
    template = {
        "metadata": {"labels": dict(job_labels), "annotations": head["metadata"]["annotations"]},
        "spec": head["spec"] | {"containers": [container], "restartPolicy": "Never"},
    }
    # Kueue lifts its gates only from the pods that a Workload counts.
    gates = template["spec"].pop("schedulingGates", ())
    if others := [gate for gate in gates if not gate["name"].startswith(kueue.PREFIX)]:
        template["spec"]["schedulingGates"] = others
    job = metadata.child(cluster, "Job", name, job_labels)
    return job | {"spec": {"backoffLimit": 0, "activeDeadlineSeconds": 300, "template": template}}
