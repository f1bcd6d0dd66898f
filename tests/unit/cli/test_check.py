import json

import pytest
import typer
import yaml
from typer.testing import CliRunner

from rayledger.commands.check import command
from rayledger_runtime.errors import UserError
from tests.support.outages import run as run_command
from tests.support.programs import CHECKOUT

GOOD = """\
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: chat
spec:
  serveConfigV2: |
    applications:
      - import_path: chat:app  # café
        deployments:
          - name: Model
            ray_actor_options: {num_gpus: 0}
  rayClusterConfig:
    headGroupSpec:
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.52.0
"""
BAD = GOOD.replace("num_gpus: 0", "num_gpus: 1")
OBJECT = yaml.safe_load(BAD)
OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "\U0001f600\x7f"}}

app = typer.Typer()
app.command()(command)


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, [str(each) for each in arguments], input=stdin, catch_exceptions=False)


def report(data):
    result = run("-f", "-", "-o", "json", stdin=data)
    return result.exit_code, json.loads(result.stdout)


def test_a_finding_has_its_file_line_field_and_fix(tmp_path):
    (tmp_path / "a.yaml").write_text(BAD, encoding="utf-8")
    result = run("-f", tmp_path / "a.yaml")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        f"{tmp_path}/a.yaml:11: error [replica-fits-no-pod] rayservice/chat",
        "  spec.serveConfigV2.applications[0].deployments[0].ray_actor_options: "
        "asks for 1 GPU, but no pod has any, so it would wait for ever",
        "  Fix: Ask for less, or add a worker group whose pods are that large.",
        "",
        "Checked 1 Ray object: 1 error.",
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends_change_nothing(encoding, newline):
    assert report(BAD.replace("\n", newline).encode(encoding)) == report(BAD)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"---\n# Source: a.yaml\n---\nkind: Service\n---\n\ufeff{BAD}---\n", 16),
        (f"NAME: a\nMANIFEST:\n---\n{BAD}\nNOTES:\n1. Run: this: now\n", 14),
        (yaml.safe_dump({"kind": "List", "items": [None, OBJECT]}, sort_keys=False), 9),
        (json.dumps({"kind": "RayServiceList", "items": [OBJECT]}, indent="\t"), 11),
        (json.dumps([OTHER, OBJECT], ensure_ascii=False), 1),
        (f"{json.dumps(OTHER)}\n\n{json.dumps(OTHER)}{json.dumps({'type': 'ADDED', 'object': OBJECT})}\n", 3),
        (f"{json.dumps({'kind': 'Service'})}\n---\n{json.dumps(OBJECT)}", 3),
    ],
    ids=["helm-template", "helm-dry-run", "list", "json-list", "array", "json-stream", "json-documents"],
)
def test_objects_are_found_in_every_wrapping(text, line):
    code, found = report(text)
    assert (code, [(each["code"], each["line"]) for each in found["findings"]]) == (1, [("replica-fits-no-pod", line)])


@pytest.mark.parametrize(
    ("old", "new", "code", "line"),
    [
        ("name: Model", "name: a: b", "invalid-serve-config", 10),
        ("import_path", "path", "invalid-serve-config", 8),
        ("name: ray", "name: Ray", "invalid-spec", 17),
        ("  name: chat\n", "  name: a\n  name: b\n", "repeated-key", 5),
    ],
)
def test_the_line_is_that_of_the_field_at_fault(old, new, code, line):
    assert [(each["code"], each["line"]) for each in report(GOOD.replace(old, new))[1]["findings"]] == [(code, line)]


def test_an_object_lost_to_a_missing_separator_is_noticed():
    _, found = report(GOOD + "apiVersion: v1\nkind: Service\nspec: {}\n")
    assert {each["code"] for each in found["findings"]} == {"repeated-key"}


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("a: b: CANARY", "mapping values"),
        ("NAME   STATUS\nchat   Running\n", "-o yaml"),
        ("name: {{ .Values.name }}", "helm template"),
        ("```yaml\na: 1\n```", "Markdown"),
        ("a:\xa01\nb: 2", "no-break space"),
        ("// mine\n{}", "// comments"),
        ('{"a": 1}\n{"a": ', "not valid JSON"),
        ("[" * 100_000, "levels deep"),
        ("{}" + "[" * 100_000, "too deeply"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_unreadable_input_exits_2_and_says_why(data, problem):
    code, found = report(data)
    assert code == 2
    assert problem in found["unreadable"][0]["message"]
    assert "CANARY" not in str(found)


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("rayledger.files.MAX_BYTES", 100)
    assert "larger than" in report(GOOD)[1]["unreadable"][0]["message"]


def test_the_other_files_are_still_checked(tmp_path):
    files = {"a.yaml": BAD + "---\n[", "b/c.YML": BAD, ".git/d.yaml": BAD, "e.txt": "["}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = run("-f", tmp_path / "missing.yaml", "-f", tmp_path, tmp_path / "a.yaml")
    assert result.exit_code == 2
    assert "Checked 2 Ray objects: 2 errors. Could not read 2 inputs." in result.stdout
    assert "missing.yaml: unreadable: No such file" in result.stderr


def test_nothing_to_check_is_said():
    assert run("-f", "-", "--allow-empty", stdin="").stdout == "Found no Ray objects.\n"
    with pytest.raises(UserError, match="-f FILE"):
        run()


def test_the_input_cannot_steer_the_terminal():
    result = run("-f", "-", stdin=GOOD.replace("name: chat", r'name: "\e[2J\x9b\u202e\nx"'))
    assert r"rayservice/\x1b[2J\x9b\u202e\nx" in result.stdout


@pytest.mark.parametrize(
    "text", ["", "# nothing\n---\n", "replicas: 2\n", "kind: List\nitems: []\n", "kind: Service\n"]
)
def test_checking_nothing_is_no_pass(text, tmp_path):
    (file := tmp_path / "values.yaml").write_text(text)
    code, out, err = run_command("check", "-f", file)
    assert code == 2 and "Found no Ray objects." in out and "--allow-empty" in err
    assert run_command("check", "-f", file, "-o", "json")[0] == 2
    assert run_command("check", "-f", file, "--allow-empty")[0] == 0
    assert run_command("check", "-f", file, "-f", CHECKOUT / "examples/rayservice.yaml")[0] == 0
