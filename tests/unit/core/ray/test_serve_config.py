import pytest

from rayledger_core.ray.serve_config import ServeConfigError, explain_rejection, parse, summarize

CONFIG = "applications:\n- import_path: a:app\n- {name: b, import_path: 'b:app', args: {token: CANARY}}\n"


def test_the_id_follows_meaning_and_not_formatting():
    config = parse(CONFIG)
    same = '# hi\n{"applications": [{"import_path": "a:app"}, {args: {token: CANARY}, import_path: "b:app", name: b}]}'
    assert config.apps == ("default", "b")
    assert parse(same).id == config.id != parse(CONFIG.replace("CANARY", "other")).id
    assert "CANARY" not in repr(config)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (None, ": is required"),
        ("# nothing", ": is required"),
        ({"applications": []}, ": must be YAML text"),
        ("a: 1\nb: CANARY: 2", ": line 2, column 10: "),
        ("CANARY", ": must be a mapping"),
        ("import_path: a:app", ".applications: is required; move"),
        ("applications: CANARY", ".applications: must be a list"),
        ("applications: [CANARY]", ".applications[0]: must be a mapping"),
        ("applications: [{import_path: a.b}, {name: b}]", ".applications[1].import_path: is required"),
        ("applications: [{import_path: a.b}, {import_path: a.b, name: default}]", ".applications[1].name: is the same"),
    ],
)
def test_an_error_begins_with_the_field_at_fault(text, start):
    with pytest.raises(ServeConfigError) as raised:
        parse(text)
    assert str(raised.value).startswith("spec.serveConfigV2" + start)
    assert "CANARY" not in str(raised.value)
    assert summarize({"spec": {"serveConfigV2": text}}).error == str(raised.value)


def test_a_summary_is_made_of_anything():
    assert summarize({"spec": {"serveConfigV2": CONFIG}}).apps == ("default", "b")
    assert summarize({"spec": 3}).error


V2 = """2 validation errors for ServeDeploySchema
applications.0.deployments.1.num_replicas.constrained-int
  Input should be a valid integer [type=int_parsing, input_value={'A': 'CAN...ARY'}, input_type=dict]
    For further information visit https://errors.pydantic.dev/2.9/v/int_parsing
applications.0.deployments.1.num_replicas.literal['auto']
  Input should be 'auto' [type=literal_error, input_value='CANARY', input_type=str]"""
V1 = """Traceback (most recent call last):
  File "serve_head.py", line 1, in put
pydantic.error_wrappers.ValidationError: 1 validation error for ServeDeploySchema
applications -> 0 -> runtime_env
  Invalid protocol for URI "ftp://CANARY/a.zip". Got: {'A': 'CANARY'} (type=value_error)"""
V1_REPR = (
    "ValidationError(model='ServeDeploySchema', errors=[{'loc': ('applications', 1, '__root__'), "
    "'msg': 'Got invalid import path \"CANARY\". It needs a \":\".', 'type': 'value_error'}])"
)
WHOLE = """1 validation error for ServeDeploySchema
  Value error, Found duplicate route prefix "/a" near hunter22 [type=value_error, input_value='CANARY']"""


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (V2, ".applications[0].deployments[1].num_replicas: Input should be a valid integer (and 1 more)"),
        (V1, '.applications[0].runtime_env: Invalid protocol for URI "...".'),
        (V1_REPR, '.applications[1]: Got invalid import path "...". It needs a ":".'),
        (WHOLE, ': Found duplicate route prefix "/a" near ...'),
        ("Traceback:\n  x\nTypeError: cannot use {'A': 'CANARY'}\n", ": TypeError: cannot use"),
        ("", ": Ray refused it"),
    ],
)
def test_a_rejection_becomes_one_line_without_the_input(body, line):
    assert explain_rejection(body, {"hunter22"}) == "spec.serveConfigV2" + line
