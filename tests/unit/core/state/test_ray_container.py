"""Ray's container is found wherever an admission webhook has left it."""

import pytest

from rayledger_core.ray.pod_specs import main_container
from rayledger_core.state import Pod
from rayledger_proto.base import Position
from tests.support.probing import ago, observed, resource

RAY = {"name": "main", "env": [{"name": "RAY_PORT", "value": "6379"}, {"name": "FQ_RAY_IP", "value": "head.ml.svc"}]}
SUBMITTER = {"name": "mine", "env": [{"name": "RAY_JOB_SUBMISSION_ID", "value": "a"}]}
AUTOSCALER = {"name": "autoscaler", "env": [{"name": "RAY_CLUSTER_NAME", "value": "a"}]}
WORKER = {"ray.io/node-type": "worker"}


@pytest.mark.parametrize("first", ["istio-proxy", "linkerd-proxy", "unheard-of"])
@pytest.mark.parametrize(
    ("labels", "main", "others"),
    [
        (WORKER, RAY, [AUTOSCALER, SUBMITTER, {"name": "ray"}]),
        (WORKER, {"name": "main", "args": ["ray start --block"]}, [SUBMITTER]),
        ({}, SUBMITTER, []),
        ({}, {"name": "kuberay-operator"}, []),
    ],
)
def test_a_container_that_is_put_first_is_not_taken_for_the_main_one(first, labels, main, others):
    pod = resource("Pod", "a", labels=labels, spec={"containers": [{"name": first}, main, *others]})
    assert main_container(pod) is main


def test_with_no_sign_it_is_the_first():
    assert main_container({"spec": {"containers": [{"name": "a"}, {"name": "b"}]}}) == {"name": "a"}


def test_a_worker_is_dead_when_ray_has_ended_beside_a_running_proxy():
    statuses = [
        {"name": "istio-proxy", "state": {"running": {"startedAt": ago(60)}}},
        {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}},
    ]
    spec = {"restartPolicy": "Never", "containers": [{"name": "istio-proxy"}, RAY]}
    raw = resource("Pod", "a", labels=WORKER, spec=spec, status={"phase": "Running", "containerStatuses": statuses})
    pod = Pod(observed(raw, "added"), Position(0, 1))
    assert (pod.dead, pod.ray.terminated.reason, pod.head_host) == (True, "OOMKilled", "head.ml.svc")
