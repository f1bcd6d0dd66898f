"""Reading Serve's reply."""

from rayledger_prober.serve_state import read_serve
from tests.support.stand_ins import serve_app


def test_an_old_ray_names_no_source_and_no_target(masker):
    deployments = {"reply": {"status": "UPDATING", "replicas": [{"state": "STARTING"}, {"state": "STOPPING"}]}}
    apps = {"": {"status": "DEPLOYING", "deployed_app_config": {}, "deployments": deployments}, "adhoc": {}}
    state = read_serve({"applications": apps, "proxies": None}, masker)
    assert list(state.apps) == ["default"]
    assert state.apps["default"].deployments["reply"].target_replicas == 1


def test_a_thousand_failed_apps_fit_in_one_message(masker):
    apps = {f"app{n}": serve_app(f"app{n}", "DEPLOY_FAILED", message="Traceback " * 500) for n in range(1000)}
    assert len(read_serve({"applications": apps}, masker).model_dump_json()) < 500_000
