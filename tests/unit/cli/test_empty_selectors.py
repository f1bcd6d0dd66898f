"""An unset shell variable must not widen or change what a command works on."""

import random

import pytest
import typer
from typer.testing import CliRunner

from rayledger import options
from rayledger.service_flags import with_settings
from rayledger_runtime.errors import UserError
from tests.support.outages import run

EMPTY = ["", " ", ",", "a,", "a,,b"]
READERS = [("incidents",), ("watch",), ("alerts",), ("replay",), ("export", "-f", "out")]
READERS += [(name, "rayservice/chat") for name in ("why", "show", "timeline", "postmortem", "logs")]


@pytest.fixture(autouse=True)
def nothing_to_find(tmp_path, monkeypatch):
    def found(*_arguments, **_options):
        raise UserError("a store was looked for", exit_code=9)

    monkeypatch.setattr("rayledger.stores.running_store", found)
    monkeypatch.chdir(tmp_path)


def settings_of(*arguments):
    seen, app = [], typer.Typer()
    app.command()(with_settings(lambda settings: seen.append(settings)))
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return seen[0]


@pytest.mark.parametrize("value", EMPTY)
def test_a_service_refuses_an_empty_namespace(monkeypatch, value):
    for arguments in (["-n", value], ["-n", "a", "-n", value]):
        with pytest.raises(UserError, match=r"--namespace.*empty.*-A"):
            settings_of(*arguments)
    monkeypatch.setenv("RAYLEDGER_NAMESPACE", value)
    with pytest.raises(UserError, match=r"RAYLEDGER_NAMESPACE.*empty"):
        settings_of()
    assert settings_of("-A").namespace == []
    assert settings_of("-n", "b,a").namespace == ["a", "b"]


@pytest.mark.parametrize(
    "name",
    "context installation lease-namespace kuberay-namespace data-dir nats-url database-url cluster-domain".split(),  # noqa: SIM905
)
def test_a_service_refuses_any_empty_target(monkeypatch, name):
    with pytest.raises(UserError, match=f"--{name} "):
        settings_of(f"--{name}", "")
    monkeypatch.setenv(f"RAYLEDGER_{name.upper().replace('-', '_')}", "")
    with pytest.raises(UserError, match=f"--{name} "):
        settings_of()


def test_defaults(monkeypatch):
    monkeypatch.setenv("RAYLEDGER_SUBSCRIBER", "")
    settings = settings_of()
    assert (settings.namespace, settings.subscriber, settings.mask) == ([], [], "all")


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
@pytest.mark.parametrize("name", ["namespace", "context", "server", "installation"])
def test_a_reading_command_refuses_an_empty_selector(monkeypatch, command, name):
    for value in EMPTY if name == "namespace" else EMPTY[:2]:
        code, _, said = run(*command, f"--{name}", value)
        assert (code, f"--{name}" in said, "empty" in said) == (2, True, True), said
    monkeypatch.setenv(f"RAYLEDGER_{name.upper()}", "")
    code, _, said = run(*command)
    assert (code, "empty" in said) == (2, True), said
    assert run(*command, f"--{name}", "a")[0] == 9


@pytest.mark.parametrize("name", ["uid", "since", "until", "ledger"])
def test_other_variables_that_narrow_an_answer(monkeypatch, name):
    monkeypatch.setenv(f"RAYLEDGER_{name.upper()}", "")
    assert run("timeline", "rayservice/chat")[0] == 2


def test_all_namespaces_overrides_an_empty_variable(monkeypatch):
    monkeypatch.setenv("RAYLEDGER_NAMESPACE", "")
    assert run("why", "rayservice/chat", "-A")[0] == 9


def test_no_value_of_the_flag_means_all():
    chance = random.Random(0)
    for _ in range(500):
        value = "".join(chance.choices("ab, \t-", k=chance.randrange(6)))
        try:
            names = options.namespaces(value)
        except UserError:
            continue
        assert names and all(names)
        assert settings_of("-n", value).namespace == names
