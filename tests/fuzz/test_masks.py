"""Masking, whose input is written by any tenant and by any program that logs."""

import json
import textwrap

import pytest
from hypothesis import strategies as st

from rayledger_core.masking import mask, scrub
from rayledger_core.masking.outlines import outline
from tests.support.fuzzing import json_values, phrases, stretched, within

KEY = b"key"
CANARY = "c4f1e9b07a2d6538"
WORDS = (
    *("token", "PASSWORD", "--api-key", "name", "value", "auth", "Bearer ", "input_value=", ", input_type=", "..."),
    *(
        "=",
        ": ",
        ":",
        " ",
        "\n",
        '"',
        "'",
        "\\",
        '\\"',
        "[",
        "]",
        "{",
        "}",
        ")",
        "$(",
        "${",
        "$A",
        ",",
        ";",
        "&",
        "-",
        ".",
    ),
    *("https://", "://", "@", "/", "?key=", "a", "A", "1", "[masked]", "masked:0123456789ab", "\ud800", "\u0130"),
    *("eyJaaaaaaaa", "AKIA", "hf_", "sk-", "curl ", " -u ", "redis-cli", " -a ", "login", " -p", "wandb login "),
    *("-----BEGIN PRIVATE KEY", "-----END ", "hooks.slack.com/services/"),
)
FIELDS = st.sampled_from(
    "annotations args command data env env_vars kind labels message name redisPassword runtimeEnvYAML "  # noqa: SIM905
    "runtime_env serveConfigV2 spec token value valueFrom Secret TOKEN=a".split()
)
PLANTED = (
    {"env": [{"name": "DB_PASSWORD", "value": CANARY}]},
    {"args": ["--api-key", CANARY]},
    {"entrypoint": f"train 'https://example.invalid/a?X-Amz-Signature={CANARY}'"},
    {"runtimeEnvYAML": f"env_vars: {{HF_TOKEN: {CANARY}}}"},
    {"serveConfigV2": f"applications: [{{args: {{token: {CANARY}}}}}]"},
)
LAUGHS = '{"spec": &a [x,x,x,x,x,x,x,x,x], b: &b [*a,*a,*a,*a,*a,*a,*a,*a,*a], c: &c [*b,*b,*b,*b,*b,*b,*b,*b,*b],'
LAUGHS += " d: &d [*c,*c,*c,*c,*c,*c,*c,*c,*c], e: [*d,*d,*d,*d,*d,*d,*d,*d,*d]}"


def test_a_known_value_goes_whatever_stands_around_it(fuzz):
    def check(before, after):
        scrubbed = scrub(before + CANARY + after, [CANARY])
        assert CANARY not in scrubbed
        assert scrub(scrubbed, [CANARY]) == scrubbed

    fuzz(check, phrases(*WORDS), phrases(*WORDS), examples=400)


def test_scrubbing_takes_linear_time(fuzz):
    def check(text):
        with within(3, 32):
            scrubbed = scrub(str(text))
        assert len(scrubbed) <= 5 * len(str(text))

    fuzz(check, stretched(*WORDS, length=60_000), examples=40)


COMMAND_WORDS = ("A=", "export a=", " ", "'", '"', "\\", '\\"', ";", "-c ", '"env_vars": {', '"A": ', ",", "}", "x")


def test_masking_a_command_takes_linear_time(fuzz):
    def check(text):
        with within(3, 32):
            mask({"entrypoint": str(text)}, KEY, everything=True)

    fuzz(check, stretched(*COMMAND_WORDS, length=60_000), examples=30)


def test_an_outline_takes_linear_time(fuzz):
    words = (
        "a.",
        "Error",
        "KeyError",
        ": ",
        " ",
        "\n",
        'File "',
        "/",
        "sh: ",
        "applications",
        ".0",
        "No module named '",
    )

    def check(text):
        with within(3, 32):
            kept = outline(str(text))
        assert outline(kept) == kept

    fuzz(check, stretched(*words, length=30_000), examples=20)


def test_a_secret_is_masked_whatever_else_the_object_holds(fuzz):
    def check(planted, other, embedded):
        obj = {"spec": planted, "other": other, "serveConfigV2": json.dumps(embedded), "message": f"got {CANARY}"}
        before = json.dumps(obj)
        with within(1, 8):
            masked = mask(obj, KEY)
        assert CANARY not in json.dumps(masked)
        assert json.dumps(obj) == before

    values = json_values(FIELDS, FIELDS | phrases(*WORDS, most=4), most=12)
    fuzz(check, st.sampled_from(PLANTED), values, values, examples=150)


def test_yaml_inside_yaml_does_not_grow_with_each_level(fuzz):
    def check(field, levels, innermost):
        text = f"token: {CANARY}\nnote: {json.dumps(innermost)}\n"
        for _ in range(levels):
            text = f"{field}: |\n{textwrap.indent(text, ' ')}"
        with within(1, 8):
            masked = json.dumps(mask({"serveConfigV2": text}, KEY))
        assert CANARY not in masked and len(masked) < 20 * len(text)

    fields = st.sampled_from(["serveConfigV2", "runtimeEnvYAML"])
    fuzz(check, fields, st.integers(0, 200), phrases("'", '"', "\\", "\n", most=4), examples=30)


@pytest.mark.full
@pytest.mark.parametrize(
    "obj",
    [
        {"annotations": {f"copy-{number}": LAUGHS for number in range(1000)}},
        {"serveConfigV2": f"a: &a {{runtimeEnvYAML: '{LAUGHS}'}}\nb: [{', '.join(['*a'] * 1000)}]"},
    ],
    ids=["side by side", "one inside another"],
)
def test_many_documents_that_each_keep_the_limit_on_aliases_do_not_add_up(obj):
    with within(15, 128):
        masked = mask(obj | PLANTED[0], KEY)
    assert len(json.dumps(masked)) < 8 << 20 and CANARY not in str(masked)
