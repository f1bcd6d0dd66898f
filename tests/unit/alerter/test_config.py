"""The receivers file."""

import pytest

from rayledger_alerter.config_file import load
from rayledger_runtime.errors import UserError
from tests.support.alerting import SECRET
from tests.support.programs import CHECKOUT

SLACK = "receivers:\n- {name: chat, type: slack, url: 'https://example.com/hush'}\n"


def one(fields):
    return f"receivers:\n- {{name: a, {fields}}}\n"


def route(*conditions):
    return SLACK + "routes:\n" + "".join(f"- {{to: chat, {each}}}\n" for each in conditions)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "alerts.yaml").write_text(text, encoding)
        return load(tmp_path / "alerts.yaml", "default")

    return read


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "expected one YAML mapping"),
        ("cluster: x", "receivers: is required"),
        ("receivers: [hush", "line "),
        (f"```yaml\n{SLACK}```\n", "line 1, column 1: this is a Markdown fence"),
        (f"cluster:\xa0eu\n{SLACK}", "line 1, column 8: this line has a no-break space"),
        ("receivers: ['https://example.com/hush']", "receivers[0]: expected a mapping"),
        (one("type: hush"), "line 2: receivers[0].type: must be one of"),
        (one("type: slack"), "receivers[0].url: is required"),
        (one("type: slack, urll: hush"), "receivers[0].urll: there is no such field here; did you mean `url`?"),
        (one("type: slack, 'https://example.com/hush': 1"), "receivers[0].(a key)"),
        (one("type: slack, url: example.com/hush"), "receivers[0].url: expected a URL"),
        (one("type: slack, url: 'http://example.com:hush/'"), "receivers[0].url: expected a URL"),
        (one("type: slack, url: '${hush}'"), "receivers[0].url: holds a placeholder"),
        (one("type: slack, url: {env: hush}"), "receivers[0].url: the environment variable"),
        (one("type: slack, url: {file: hush}"), "receivers[0].url: cannot read the file"),
        (one("type: slack, url: 'http://a:hush@b', token: hush"), "receivers[0].token: cannot be used"),
        (one("type: slack, url: 'http://b', ca_file: hush"), "receivers[0].ca_file: expected a readable"),
        (one("type: alertmanager, url: ['http://a', hush]"), "receivers[0].url[1]: expected a URL"),
        (one("type: webhook, url: 'http://a'"), "receivers[0].secret: is required"),
        (one("type: webhook, url: 'http://a', secret: whsec_hush"), "receivers[0].secret: expected whsec_"),
        (SLACK + SLACK.partition("\n")[2], "line 3: receivers[1].name: another receiver has this name"),
        (SLACK + SLACK, "receivers: is given twice"),
        (SLACK + "wait: 30", "line 3: wait: expected a duration"),
        (SLACK + "routes:", "routes: is empty"),
        (SLACK + "routes: [{to: chta}]", "routes[0].to: names an unknown receiver; there are: chat"),
        (SLACK + "routes: [{to: chat, severity: high}]", "routes[0].severity: should be 'critical'"),
        (SLACK + "routes: [{to: chat, namespace: 'a, b'}]", "routes[0].namespace: expected a namespace"),
        (SLACK + "routes: [{to: [], stop: true}]", "receivers[0].name: no route leads"),
        (SLACK + "wait: -5s", "line 3: wait: must be between"),
        (
            route("kind: HeadStateLoss"),
            "line 4: routes[0].kind: matches no kind of incident; did you mean HeadStateLost?",
        ),
        (
            route("kind: [JobFailed, outofmemroy]"),
            "routes[0].kind[1]: matches no kind of incident; did you mean OutOfMemory?",
        ),
        (route("kind: 'Sevre*'"), "did you mean Serve"),
        (route("kind: '*Evict'"), "did you mean PodEvicted?"),
        (route("kind: hush"), "routes[0].kind: matches no kind"),
        (route("kind: JobFailed, severity: critical"), "JobFailed is only ever info or warning"),
        (route("kind: IdleWorkerNotReady"), "IdleWorkerNotReady is only ever info"),
        (route("kind: RayledgerBlind, namespace: ml"), "RayledgerBlind has no namespace"),
        (route("namespace: hush-"), "routes[0].namespace: matches no possible namespace"),
        (route(f"namespace: {'hush' * 16}"), "routes[0].namespace: matches no possible namespace"),
        (route("labels: {team: hush_}"), "routes[0].labels.team: matches no possible value"),
        (route("labels: {team.: ml}"), "is not a possible label"),
        (route("namespace: 'dev-*', stop: true", "namespace: dev-a"), "line 5: routes[1].to: is never reached"),
        (SLACK + "copy_labels: [team, cluster]", "copy_labels[1]: alerts already have"),
        (SLACK + "heartbeat: {to: chat}", "heartbeat.to: must name receivers of type alertmanager"),
        (SLACK + "server: https://me:hush@example.com", "server: is shown in alerts"),
    ],
)
def test_a_fault_is_named_and_no_value_is_quoted(read, text, said):
    with pytest.raises(UserError) as refusal:
        read(text)
    assert said in str(refusal.value)
    assert "hush" not in str(refusal.value).partition("alerts.yaml")[2]


def test_secrets_come_from_variables_and_files(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "https://example.com/hush")
    (tmp_path / "key").write_text(f"{SECRET}\r\n")
    config = read(one("type: webhook, url: {env: HOOK}, secret: {file: key}"))
    assert config.receivers[0].secret[0].get_secret_value() == SECRET
    assert "hush" not in repr(config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "latin-1"])
def test_a_file_saved_on_windows(read, encoding):
    assert read(f"# Zoë\n{SLACK}".replace("\n", "\r\n"), encoding) == read(SLACK)


def test_a_secret_in_a_file_is_read_like_any_other_file(read, tmp_path):
    (tmp_path / "key").write_text(f"{SECRET}\r\n", "utf-16")
    config = read(one("type: webhook, url: 'http://a', secret: {file: key}"))
    assert config.receivers[0].secret[0].get_secret_value() == SECRET


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("500ms", 0.5), ("1h 30m", 5400), ("1.5h", 5400), ("1d", 86400)]
)
def test_durations_are_those_of_the_flags(read, text, seconds):
    assert read(f"{SLACK}settle: {text}").settle.total_seconds() == seconds


@pytest.mark.parametrize(
    "conditions",
    [
        ["kind: ['serve*', RayledgerBlind, '?obFailed']"],
        ["kind: IdleWorkerNotReady, severity: info"],
        ["namespace: 'dev-?', stop: true", "namespace: 'dev-*'"],
        ["labels: {team: ml}, stop: true", "kind: JobFailed"],
        ["severity: critical, stop: true", "kind: NodeLost"],
    ],
)
def test_routes_that_can_match_are_taken(read, conditions):
    assert len(read(route(*conditions)).routes) == len(conditions)


def test_the_example_can_be_loaded_for_a_dry_run_without_its_secrets():
    assert len(load(CHECKOUT / "examples/alerts.yaml", "default", secrets=False).receivers) == 3
