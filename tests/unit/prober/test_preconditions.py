"""Whether a Serve config is still to be sent, by what Ray runs."""

import pytest

from rayledger_prober.preconditions import reason_not_to_send
from rayledger_proto.actions import SubmitServeConfig
from tests.support.probing import CONFIG
from tests.support.stand_ins import serve_app

CHAT, RANK = serve_app("chat"), serve_app("rank")
BUILDING, FAILED = serve_app("chat", building=True), serve_app("rank", "DEPLOY_FAILED")


def verdict(cause, apps, config=CONFIG, **details):
    action = SubmitServeConfig.model_construct(cause=cause, config_id="c1")
    result = reason_not_to_send(action, config, {"applications": apps, **details})
    return result.outcome if result else "send"


@pytest.mark.parametrize(
    ("cause", "apps", "expected"),
    [
        ("new-config", {"chat": BUILDING}, "send"),
        ("new-head", {}, "send"),
        ("new-head", {"chat": CHAT, "rank": FAILED}, "stale"),
        ("apps-missing", {"chat": CHAT}, "send"),
        ("apps-missing", {"chat": CHAT, "rank": serve_app("rank", "NOT_STARTED")}, "send"),
        ("apps-missing", {"chat": BUILDING}, "stale"),
        ("apps-failed", {"chat": CHAT, "rank": FAILED}, "send"),
        ("apps-failed", {"chat": BUILDING, "rank": FAILED}, "stale"),
        ("apps-failed", {"chat": CHAT, "rank": RANK}, "stale"),
        ("unconfirmed", {"chat": BUILDING, "rank": RANK}, "done"),
        ("unconfirmed", {"chat": BUILDING}, "stale"),
        ("other-config", {"chat": CHAT, "rank": RANK, "extra": serve_app("extra")}, "send"),
    ],
)
def test_whether_a_cause_still_holds(cause, apps, expected):
    assert verdict(cause, apps) == expected


@pytest.mark.parametrize(
    ("wanted", "deployed", "expected"),
    [
        ({"ray_actor_options": {"num_cpus": 1}}, {"ray_actor_options": {"num_cpus": 1.0}}, "done"),
        ({"max_replicas_per_node": None}, {}, "done"),
        ({"user_config": {"limit": None}}, {"user_config": {}}, "send"),
        ({"user_config": {"limit": 1}}, {"user_config": {"limit": True}}, "send"),
        ({"num_replicas": 2}, {"num_replicas": 3}, "send"),
    ],
)
def test_configs_are_compared_by_meaning(wanted, deployed, expected):
    logging = {"logging_config": {"log_level": "INFO"}}
    config = {"applications": [{"import_path": "a:app", "deployments": [wanted]}], "target_capacity": 50, **logging}
    apps = {"default": serve_app("default", config={"import_path": "a:app", "deployments": [deployed], **logging})}
    assert verdict("other-config", apps, config, target_capacity=50.0) == expected
    assert verdict("other-config", apps, config, target_capacity=None) == "send"
