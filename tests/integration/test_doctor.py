"""`doctor` where there is little to talk to. tests/cluster/test_observe_rights.py has it on a real cluster."""

import json
import os
import subprocess

import pytest

from rayledger.doctor import installed
from rayledger_core.state import View
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from tests.support.ledger import observed, ref
from tests.support.ports import free_port
from tests.support.programs import RAYLEDGER


def doctor(tmp_path, *flags):
    env = os.environ | {"KUBECONFIG": str(tmp_path / "absent")}
    command = [RAYLEDGER, "doctor", "--server", f"http://127.0.0.1:{free_port()}", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


def test_with_no_cluster_the_rest_is_still_checked(tmp_path):
    done = doctor(tmp_path, "-o", "json")
    findings = {each["check"]: each for each in json.loads(done.stdout)["findings"]}
    assert done.returncode == 1 and list(findings) == ["cluster", "nats", "store"]
    assert "KUBECONFIG" in findings["cluster"]["remedy"]
    assert findings["store"]["level"] == "problem"


def test_a_bad_flag_is_one_line(tmp_path):
    done = doctor(tmp_path, "--mode", "mend")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def view_with_old_crds(image):
    crd = observed(ref("CustomResourceDefinition", "rayclusters.ray.io", namespace=""), statusFields=["state"])
    operator = observed(
        ref("Pod", "kuberay"),
        metadata={"labels": {"app.kubernetes.io/component": "kuberay-operator"}},
        spec={"containers": [{"name": "operator", "image": image}]},
        status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    )
    view = View()
    for each in (crd, operator):
        view.objects.put(read(each, Position(0, 0)))
    return view


@pytest.mark.parametrize(
    ("image", "mode", "level"),
    [
        ("kuberay/operator:v1.3.0", "observe", "problem"),
        ("kuberay/operator:v1.1.1", "observe", "warning"),
        ("kuberay/operator:nightly", "observe", "warning"),
        ("kuberay/operator:v1.3.0", "manage", "warning"),
    ],
)
def test_old_crds_are_a_problem_only_for_a_newer_kuberay(image, mode, level):
    [finding] = installed.check_crds(view_with_old_crds(image), mode)
    assert finding.level == level and "status.conditions" in finding.message


def test_a_running_kuberay_suits_observe_and_not_manage():
    view = view_with_old_crds("kuberay/operator:v1.7.0@sha256:00")
    observing = installed.check_operator(view, "observe")
    assert (observing.level, observing.message) == ("ok", "KubeRay v1.7.0 (ml/kuberay) is ready")
    assert installed.check_operator(view, "manage").level == "warning"
