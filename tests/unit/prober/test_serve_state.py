"""Reading Serve's reply."""

import pytest

from rayledger_prober.serve_state import read_serve
from tests.support.stand_ins import serve_app


def test_an_old_ray_names_no_source_and_no_target(masker):
    deployments = {"reply": {"status": "UPDATING", "replicas": [{"state": "STARTING"}, {"state": "STOPPING"}]}}
    apps = {"": {"status": "DEPLOYING", "deployed_app_config": {}, "deployments": deployments}, "adhoc": {}}
    state = read_serve({"applications": apps, "proxies": None}, masker)
    assert list(state.apps) == ["default"]
    assert state.apps["default"].deployments["reply"].target_replicas == 1


@pytest.mark.parametrize(("capacity", "target"), [(None, 5), (50, 3), (1, 1), (0, 0)])
def test_an_old_rays_target_follows_its_capacity(masker, capacity, target):
    deployments = {"reply": {"status": "HEALTHY", "deployment_config": {"num_replicas": 5}}}
    apps = {"chat": {"status": "RUNNING", "deployed_app_config": {}, "deployments": deployments}}
    state = read_serve({"applications": apps, "target_capacity": capacity}, masker)
    assert (state.target_capacity, state.apps["chat"].deployments["reply"].target_replicas) == (capacity, target)


def test_a_thousand_failed_apps_fit_in_one_message(masker):
    apps = {f"app{n}": serve_app(f"app{n}", "DEPLOY_FAILED", message="Traceback " * 500) for n in range(1000)}
    assert len(read_serve({"applications": apps}, masker).model_dump_json()) < 500_000
