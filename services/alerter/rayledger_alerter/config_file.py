"""Reads the receivers file. An error names the line and the field."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from pydantic import SecretStr, ValidationError
from pydantic_core import ErrorDetails
from yarl import URL

from rayledger_alerter.config import (
    AlertmanagerConfig,
    Config,
    EndpointConfig,
    HeartbeatConfig,
    Route,
    SlackConfig,
    WebhookConfig,
)
from rayledger_alerter.matchers import Problem, Steps, unmatchable_conditions
from rayledger_alerter.text import OWN_LABELS, label_name
from rayledger_core.kube import yamltext
from rayledger_runtime.errors import UserError
from rayledger_runtime.files import UnreadableFile, read_text

TYPES = ("alertmanager", "webhook", "slack")
SECTIONS = (Config, AlertmanagerConfig, WebhookConfig, SlackConfig, Route, HeartbeatConfig)
FIELDS = sorted({name for section in SECTIONS for name in section.model_fields})
WORDING = {
    "missing": "is required",
    "too_short": "must not be empty",
    "model_type": "expected a mapping of fields",
    "model_attributes_type": "expected a mapping of fields",
}


def load(path: Path, cluster: str = "", *, secrets: bool = True) -> Config:
    """`cluster` is the name to use if the file gives none. Without `secrets`, no variable or other file is read."""
    path = path.expanduser()
    document = _document(path)
    try:
        context = {"folder": path.parent, "secrets": secrets}
        config = Config.model_validate(document.value, context=context)
        problems = [*((steps, "is given twice") for steps in document.repeated), *_conflicts(config)]
    except ValidationError as error:
        # A misspelt field also shows as a missing one, and the misspelling is the better hint.
        errors = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        problems = [_problem(each) for each in errors]
    if not problems:
        return config.model_copy(update={"cluster": config.cluster or cluster})
    steps, message = problems[0]
    place, rest = document.place.find(steps)
    if rest == (0,):
        steps = steps[:-1]
    raise UserError(f"{path}, line {place.line}: {_field_path(steps)}: {message}")


def _document(path: Path) -> yamltext.Document:
    try:
        text = read_text(path, yamltext.MAX_CHARACTERS)
        documents = [each for each in yamltext.documents(text) if each.value is not None]
    except UnreadableFile as error:
        raise UserError(f"cannot read {path} ({error})", "correct --alerts") from None
    except yamltext.YamlError as error:
        raise UserError(f"{path}, {yamltext.likely_mistake(text, error.line) or error}") from None
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise UserError(f"{path}: expected one YAML mapping, with `receivers` in it")
    return documents[0]


def _problem(error: ErrorDetails) -> Problem:
    steps = tuple(step for step in error["loc"] if step != "[key]")
    if steps[0] == "receivers" and len(steps) > 2:
        # pydantic names the receiver's type as if it were a field.
        steps = steps[:2] + steps[3:]
    if error["type"].startswith("union_tag"):
        return (*steps, "type"), f"must be one of {', '.join(TYPES)}"
    if error["type"] == "extra_forbidden":
        near = [name for name in get_close_matches(str(steps[-1]), FIELDS, 1) if name != steps[-1]]
        return steps, "there is no such field here" + (f"; did you mean `{near[0]}`?" if near else "")
    return steps, WORDING.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _field_path(steps: Steps) -> str:
    def spell(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return f".{step}" if re.fullmatch(r"(?!whsec_)[A-Za-z_./-]{1,40}", step) else ".(a key)"

    return "".join(map(spell, steps)).removeprefix(".")


def _conflicts(config: Config) -> Iterator[Problem]:
    if not config.receivers and not config.heartbeat:
        yield ("receivers",), "is required"
    yield from _receiver_conflicts(config)
    yield from _route_conflicts(config)
    yield from unmatchable_conditions(config.routes)
    yield from _heartbeat_conflicts(config)
    taken = set(OWN_LABELS)
    for index, key in enumerate(config.copy_labels):
        if label_name(key) in taken:
            yield ("copy_labels", index), f"alerts already have a label {label_name(key)}"
        taken.add(label_name(key))


def _receiver_conflicts(config: Config) -> Iterator[Problem]:
    names = [receiver.name for receiver in config.receivers]
    for index, receiver in enumerate(config.receivers):
        if receiver.name in names[:index]:
            yield ("receivers", index, "name"), "another receiver has this name"
        urls = receiver.url if isinstance(receiver, AlertmanagerConfig) else [receiver.url]
        yield from _token_conflicts(("receivers", index), receiver, urls)


def _token_conflicts(steps: Steps, endpoint: EndpointConfig, urls: list[SecretStr]) -> Iterator[Problem]:
    if endpoint.token and any(URL(url.get_secret_value()).user is not None for url in urls):
        yield (*steps, "token"), "cannot be used with a user and password in the URL"


def _route_conflicts(config: Config) -> Iterator[Problem]:
    if not config.routes:
        return
    names = [receiver.name for receiver in config.receivers]
    for index, route in enumerate(config.routes):
        if set(route.to) - set(names):
            yield ("routes", index, "to"), f"names an unknown receiver; there are: {', '.join(names) or 'none'}"
        if not route.to and not route.stop:
            yield ("routes", index, "to"), "is empty; to mute what the route matches, add `stop: true`"
    used = {name for each in (*config.routes, config.heartbeat) if each for name in each.to}
    for index, name in enumerate(names):
        if name not in used:
            yield ("receivers", index, "name"), "no route leads to this receiver; add one, or remove it"


def _heartbeat_conflicts(config: Config) -> Iterator[Problem]:
    if (heartbeat := config.heartbeat) is None:
        return
    if heartbeat.url is None and not heartbeat.to:
        yield ("heartbeat",), "needs `url` or `to`"
    yield from _token_conflicts(("heartbeat",), heartbeat, [heartbeat.url] if heartbeat.url else [])
    if set(heartbeat.to) - {each.name for each in config.receivers if isinstance(each, AlertmanagerConfig)}:
        yield ("heartbeat", "to"), "must name receivers of type alertmanager"
