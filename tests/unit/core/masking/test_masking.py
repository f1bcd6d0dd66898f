import copy
import json
import re
import time
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.kube import yamltext
from rayledger_core.masking import mask, scrub, secrets_in
from rayledger_core.ray import serve_config
from tests.support.kuberay import kuberay_samples, read_manifests

KEY = b"key"
CANARY = "c4nary-Value"
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

SERVE = f"""
# was: {CANARY}
applications:
- name: auth
  import_path: auth:app
  args: {{llm: {{api_key: {CANARY}, max_tokens: 100, eos_token: </s>}}}}
  runtime_env:
    working_dir: https://bucket.example/a.zip?X-Amz-Signature={CANARY}&X-Amz-Expires=60
    pip: ["git+https://{CANARY}@example.com/a.git"]
    env_vars: {{HF_TOKEN: {CANARY}, MODEL: small}}
  deployments:
  - name: D
    user_config: {{credentials: {{user: {CANARY}}}, password: 12345678}}
"""


def env(name, value):
    return {"env": [{"name": name, "value": value}]}


SECRET_NAMES = ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY_2", "DB_PASS", "apiKey", "MYSQL_PWD"]
LEAKS = [
    *(env(name, CANARY) for name in SECRET_NAMES),
    env("DATABASE_URL", f"postgresql://app:{CANARY}@db/app"),
    env("KUBERAY_GEN_RAY_START_CMD", f"ray start --head  --redis-password={CANARY}  --block "),
    {"rayStartParams": {"redis-password": CANARY}},
    {"gcsFaultToleranceOptions": {"redisPassword": {"value": CANARY}}},
    {"gcsFaultToleranceOptions": {"redisAddress": f"redis://:{CANARY}@redis:6379"}},
    {"command": ["serve", "--api-key", CANARY]},
    {"args": [f"--password={CANARY}"]},
    {"entrypoint": f"WANDB_API_KEY={CANARY} python a.py --token '{CANARY}'"},
    {"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": CANARY}]}}},
    {"metadata": {"annotations": {"example.com/api-token": CANARY}}},
    {"metadata": {"annotations": {"example.com/copy": json.dumps({"spec": {"serveConfigV2": SERVE}})}}},
    {"serveConfigV2": SERVE},
    {"runtimeEnvYAML": f"env_vars:\n  MY_SECRET: {CANARY}"},
    {"runtimeEnvYAML": f"env_vars: [\n  MY_SECRET: {CANARY}"},
    {"runtimeEnvYAML": f"env_vars: {{MY_SECRET:{CANARY}}}"},
    {"env": [{"name": f"HF_TOKEN={CANARY}"}]},
    {"kind": "Secret", "data": {"a": CANARY}},
]


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("spec", LEAKS, ids=lambda spec: str(spec)[:50])
def test_a_secret_is_hidden_and_a_change_to_it_still_shows(spec, everything):
    obj = {"spec": spec, "status": {"conditions": [{"message": f"could not use {CANARY}."}]}}
    before = copy.deepcopy(obj)
    masked = mask(obj, KEY, everything=everything)
    assert obj == before
    assert CANARY not in json.dumps(masked)
    assert CANARY in secrets_in(obj, everything=everything)
    assert mask(masked, KEY, everything=everything) == masked != mask(obj, b"other", everything=everything)
    changed = json.loads(json.dumps(obj).replace(CANARY, "an0ther-one"))
    assert mask(changed, KEY, everything=everything) != masked


@pytest.mark.parametrize(
    "spec",
    [
        env("TOKENIZERS_PARALLELISM", "yes"),
        env("RAY_AUTH_MODE", "token"),
        env("RAY_ENABLE_K8S_TOKEN_AUTH", "1"),
        env("RAY_TLS_SERVER_KEY", "/etc/ray/tls/tls.key"),
        env("DB_PASSWORD", "$(OTHER)"),
        {"env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf-secret", "key": "token"}}}]},
        {"authOptions": {"mode": "token", "secretName": "mine"}, "automountServiceAccountToken": False},
        {"rayStartParams": {"redis-password": "$REDIS_PASSWORD"}},
        {
            "args": [
                'ray start --redis-password=$REDIS_PASSWORD --token="${T}" --password $(cat /p)',
                "--max-tokens",
                "9",
            ]
        },
        {"volumes": [{"secret": {"secretName": "a", "items": [{"key": "token", "path": "token"}]}}]},
        {"image": "token:1.0", "labels": {"secret": "a"}, "topologyKey": "zone", "resources": {"license_key": "1"}},
    ],
    ids=lambda spec: str(spec)[:50],
)
def test_references_and_switches_survive(spec):
    assert mask({"spec": spec}, KEY) == {"spec": spec}


def test_everything_hides_all_variables_but_the_switches():
    switches = ["RAY_enable_autoscaler_v2", "RAY_AUTH_MODE", "RAY_external_storage_namespace", "RAY_PORT"]
    obj = {"env": [{"name": name, "value": "1"} for name in switches], "runtimeEnvYAML": f"env_vars: {{A: {CANARY}}}"}
    masked = mask(obj, KEY, everything=True)
    assert masked["env"] == obj["env"]
    assert CANARY not in masked["runtimeEnvYAML"]
    assert secrets_in(env("A", CANARY), everything=True) == {CANARY}


def test_copies_of_the_object_are_dropped():
    metadata = {"managedFields": [{}], "annotations": {"kubectl.kubernetes.io/last-applied-configuration": CANARY}}
    assert mask({"metadata": metadata}, KEY) == {"metadata": {"annotations": {}}}


def test_a_masked_serve_config_keeps_its_shape():
    config = serve_config.parse(mask({"serveConfigV2": SERVE}, KEY)["serveConfigV2"])
    [app] = config.document["applications"]
    assert (app["name"], app["import_path"], app["runtime_env"]["env_vars"]["MODEL"]) == ("auth", "auth:app", "small")
    assert (app["args"]["llm"]["max_tokens"], app["args"]["llm"]["eos_token"]) == (100, "</s>")
    assert secrets_in(serve_config.parse(SERVE).document) == {CANARY, "12345678"}


def test_a_secret_has_one_digest_wherever_it_stands():
    obj = {"rayStartParams": {"redis-password": CANARY}, "args": [f"ray start --redis-password={CANARY} --block"]}
    masked = mask(obj, KEY)
    assert masked["args"] == [f"ray start --redis-password={masked['rayStartParams']['redis-password']} --block"]
    assert re.fullmatch(r"masked:[0-9a-f]{12}", masked["rayStartParams"]["redis-password"])


def test_the_samples_have_no_secrets_and_keep_their_meaning():
    for obj in (obj for path in kuberay_samples() for obj in read_manifests(path) if obj["kind"].startswith("Ray")):
        assert secrets_in(obj) == set()
        masked = mask(obj, KEY)
        for name in ("serveConfigV2", "runtimeEnvYAML"):
            assert yamltext.load(masked["spec"].pop(name, "")) == yamltext.load(obj["spec"].pop(name, ""))
        assert masked == obj


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer {}",
        "authorization: Basic {}",
        "sent bearer {} twice",
        "password: {}",
        "export HF_TOKEN={}; run",
        "os.environ['API_KEY'] = 'a b {}'",
        "{{'env_vars': {{'HF_TOKEN': '{}', 'A': 'b'}}}}",
        '--runtime-env-json "{{\\"env_vars\\":{{\\"HF_TOKEN\\":\\"{}\\"}}}}"',
        '{{"api_keys": ["a", "{}"]}}',
        'v1.EnvVar{{Name:"DB_PASSWORD", Value:"{}"}}',
        "- name: DB_PASSWORD\n  value: {}",
        "redis://default:p@{}@redis:6379",
        "postgres://app:a/{}@db",
        "https://a.example/b?sv=1&sig={}&se=2",
        "curl -s -u me:{} https://a.example",
        "redis-cli -h redis -a {} ping",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n",
        "using sk-proj-0123456789{}",
        "[type=missing, input_value={{'name': 'a', 'runt...{}'}}}}, input_type=dict]",
    ],
)
def test_scrub_finds_secrets_by_pattern(text):
    assert CANARY not in scrub(text.format(CANARY))


@pytest.mark.parametrize(
    "text",
    [
        'Error: secret "hf-secret" not found',
        "couldn't find key auth_token in Secret ml/chat",
        'Failed to pull image "example.com/auth:1.0": failed to fetch anonymous token: unexpected status: 401',
        "AuthenticationError: no bearer token was sent",
        "KeyError: 'model'; max_tokens=100000",
        "GET http://head:8265/api/jobs/a@b and git+ssh://git@example.com/a.git",
        "Failed to import 'auth:app'",
    ],
)
def test_scrub_leaves_explanations_readable(text):
    assert scrub(text, {"not"}) == text


@pytest.mark.parametrize("spell", [str, repr, json.dumps, quote, lambda value: json.dumps(repr(value))])
def test_scrub_finds_known_values_however_they_are_escaped(spell):
    secret = "c4n\\ary 'é\"/end"
    assert "c4n" not in scrub(f"saw {spell(secret)} here", {secret})


@pytest.mark.parametrize(
    "piece",
    ["a", "token", "token=", "token='", 'token=\\"', "token: ", "\\", "://a:", "://", "eyJ", "eyJ-", "sk-", "curl ",
     " ", "-----BEGIN PRIVATE KEY", "name: token ", "input_value=...", "--token ", "bearer ", "token=$(",
     "token=)", "[masked]"],
)  # fmt: skip
def test_scrub_is_quick_on_hostile_text(piece):
    began = time.process_time()
    scrub("token ://" + piece * (200_000 // len(piece)), {"aaaaaaab"})
    assert time.process_time() - began < 2


pieces = [
    "token",
    "password",
    "=",
    ": ",
    " ",
    "'",
    '"',
    "\\",
    "--",
    "http://",
    "@",
    ":",
    "masked",
    "[",
    "]",
    "Bearer ",
    "x1",
]


@quick
@given(st.lists(st.sampled_from(pieces), max_size=25).map("".join))
def test_scrub_is_idempotent(text):
    known = {"masked", "]x1x1x1"}
    assert scrub(scrub(text, known), known) == scrub(text, known)


fields = st.sampled_from(
    ["env", "env_vars", "name", "value", "args", "annotations", "serveConfigV2", "message", "redisPassword", "token"]
)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=10) | fields,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=3),
)


@quick
@given(junk, st.booleans())
def test_junk_is_masked_without_an_error(value, everything):
    json.dumps(mask({"spec": value}, KEY, everything=everything))


@pytest.mark.parametrize("name", ["a", "env", "env_vars", "args", "token", "annotations", "serveConfigV2"])
def test_endless_nesting_is_cut_off(name):
    obj = {"password": CANARY}
    for _ in range(5000):
        obj = {name: obj}
    assert CANARY not in json.dumps(mask(obj, KEY))
