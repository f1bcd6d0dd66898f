"""Every env value is masked, wherever it is written, and messages stay readable."""

import json
import shlex

import pytest

from rayledger_core.masking import mask, masked_defaults, secrets_in
from rayledger_core.state.evidence.job_probes import entrypoints_differ
from rayledger_proto.policy import PodDefaults

VALUE = "made-up-9f3Kq7Lm2Xw8"
RUNTIME_ENV = json.dumps({"pip": ["torch"], "env_vars": {"A": 'say "a", b', "N": 5, "LICENSE": VALUE}})


def masked(obj):
    return mask(obj, b"key", everything=True)


def env(name, value):
    return {"env": [{"name": name, "value": value}]}


@pytest.mark.parametrize(
    "spec",
    [
        *(env(name, VALUE) for name in ("LICENSE", "RAY_SERVE_HOOK", "KUBERAY_PIN", "ENABLE_HOOK", "RAY_redis_pepper")),
        env("RAY_ADDRESS", f"ray://{VALUE}"),
        env("RAY_REDIS_ADDRESS", f"app:{VALUE}@redis:6379"),
        env("PIN", "$MADE_UP_9F3KQ7LM2XW8"),
        {"gcsFaultToleranceOptions": {"redisAddress": f"app:{VALUE}@redis:6379"}},
        {"runtimeEnvYAML": RUNTIME_ENV},
        {"serveConfigV2": f"applications: [{{deployments: [{{ray_actor_options: {{runtime_env: {RUNTIME_ENV}}}}}]}}]"},
        {"entrypoint": f"LICENSE={VALUE} python etl.py"},
        {"entrypoint": f"cd /app && export license='a {VALUE}' && python etl.py"},
        {"entrypoint": f"OTEL_HEADERS=team=a,{VALUE} python etl.py"},
        {"entrypoint": f'python etl.py --db "app:{VALUE}@tcp(db:3306)/shop"'},
        {"args": [f'A=1 LICENSE="two {VALUE}"; ray start']},
        {"args": [f"sh -c 'LICENSE={VALUE} run'"]},
        {"command": ["env", f"LICENSE=two words {VALUE}", "python"]},
        {"entrypoint": f'docker run -e "LICENSE=two {VALUE}" etl'},
        {"args": ["run", "-e", f"LICENSE=two {VALUE}"]},
        {"command": ["docker", "run", f"--env=LICENSE={VALUE}"]},
        {"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", f"LICENSE={VALUE} register"]}}}},
        # As the releases of KubeRay write a submitter's command.
        {"command": ["ray", "job", "submit", "--runtime-env-json", RUNTIME_ENV]},
        {"args": [f"ray job submit --runtime-env-json {json.dumps(RUNTIME_ENV)} -- python etl.py"]},
        {"args": [f"ray job submit --runtime-env-json {shlex.quote(RUNTIME_ENV)} -- python etl.py"]},
        {"entrypoint": f'python -c "import ray; ray.init(runtime_env={json.loads(RUNTIME_ENV)})"'},
    ],
    ids=lambda spec: str(spec)[:60],
)
def test_a_value_is_masked_whatever_its_name(spec):
    once = masked({"spec": spec})
    assert "9f3kq7lm2xw8" not in json.dumps(once).lower()
    assert masked(once) == once


@pytest.mark.parametrize(
    "spec",
    [
        env("RAY_AUTH_MODE", "token"),
        env("RAY_enable_autoscaler_v2", "1"),
        env("RAY_external_storage_namespace", "chat"),
        env("RAY_REDIS_ADDRESS", "redis:6379"),
        env("FQ_RAY_IP", "chat-head-svc.ml.svc.cluster.local"),
        env("COPY", "$(OTHER)"),
        {"args": ["ulimit -n ${RAY_START_ULIMIT_OPEN_FILES:-65536}; ray start --head --num-cpus=1 --labels=A=b"]},
        {"entrypoint": "A=$B python train.py lr=0.1 --epochs=3"},
    ],
)
def test_switches_references_and_arguments_stay(spec):
    assert masked({"spec": spec}) == {"spec": spec}


@pytest.mark.parametrize("value", ["production", "python", "/data/models", "10000", "0,1,2,3", "chat-v2", "ray:2.61.0"])
def test_a_harmless_value_is_not_taken_out_of_messages(value):
    message = f"cannot pull ray:2.61.0 for chat-v2: {value} is missing"
    obj = {
        "metadata": {"name": "chat-v2"},
        "spec": env("A", value) | {"image": "ray:2.61.0"},
        "status": {"message": message},
    }
    assert masked(obj)["status"]["message"] == message
    assert masked(obj)["spec"] != obj["spec"]


@pytest.mark.parametrize(
    ("name", "value"), [("LICENSE", VALUE), ("DB", "hunter2"), ("DB_PASS_PROD", "sunshine"), ("HSM", "83750912")]
)
def test_any_other_value_is_taken_out_of_messages(name, value):
    obj = {"spec": env(name, value), "status": {"message": f"refused {value}."}}
    assert masked(obj)["status"]["message"] == "refused [masked]."


def test_the_secret_within_a_value_is_known_by_itself():
    assert VALUE in secrets_in(env("DB", f"postgresql://app:{VALUE}@db/shop"), everything=True)


def test_pod_defaults_are_recorded_without_their_values():
    variables = env("LICENSE", VALUE)
    defaults = PodDefaults(**variables, head_sidecars=[{"name": "agent", **variables}], labels={"team": "ml"})
    recorded = masked_defaults(defaults)
    assert VALUE not in recorded.model_dump_json()
    assert (recorded.env[0]["name"], recorded.labels) == ("LICENSE", {"team": "ml"})


def test_an_entrypoint_that_was_cut_short_shows_though_it_sets_a_variable():
    asked = masked({"entrypoint": "A=1 python a.py && python b.py"})["entrypoint"]
    assert entrypoints_differ(asked, "A=[masked] python a.py")
    assert not entrypoints_differ(asked, "A=[masked] python a.py && python b.py")
