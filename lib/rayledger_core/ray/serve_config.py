"""A RayService's `serveConfigV2`: what every Ray version asks of it, and what Ray says when it refuses one."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rayledger_core.kube import nested, yamltext
from rayledger_core.masking import scrub
from rayledger_proto.base import Json
from rayledger_proto.observations import ServeSummary

FIELD = "spec.serveConfigV2"
DEFAULT_APP = "default"
APPS_DIGESTED = 32


class ServeConfigError(ValueError):
    """Its text begins with the field at fault, and never quotes the config."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


@dataclass(frozen=True)
class ServeConfig:
    id: str
    """A digest of `document`, so comments, formatting and the order of keys do not change it."""
    apps: tuple[str, ...]
    document: Json

    def __repr__(self) -> str:
        # The document holds secrets, and a repr ends up in logs.
        return f"ServeConfig(id={self.id!r}, apps={self.apps!r})"


def parse(text: str | None) -> ServeConfig:
    document = _read(text)
    applications = document.get("applications")
    if applications is None:
        hint = "; move this application into that list" if "import_path" in document else ""
        raise ServeConfigError(f"{FIELD}.applications", f"is required{hint}")
    if not isinstance(applications, list):
        raise ServeConfigError(f"{FIELD}.applications", "must be a list")
    names: dict[str, int] = {}
    for index, application in enumerate(applications):
        field = f"{FIELD}.applications[{index}]"
        first = names.setdefault(_app_name(application, field), index)
        if first != index:
            raise ServeConfigError(f"{field}.name", f"is the same as that of applications[{first}]")
    return ServeConfig(_digest(document), tuple(names), document)


def summarize(service: Json) -> ServeSummary:
    """What the planners need to know of an unmasked RayService's config."""
    try:
        config = parse(nested.at(service, "spec", "serveConfigV2"))
    except ServeConfigError as error:
        return ServeSummary(error=str(error))
    return ServeSummary(config_id=config.id, apps=config.apps)


def app_digests(masked_text: str | None) -> dict[str, str]:
    """A short digest of all that the config says of each of its first apps. Empty if it cannot be read."""
    try:
        config = parse(masked_text)
    except ServeConfigError:
        return {}
    shared = {key: value for key, value in config.document.items() if key != "applications"}
    apps = list(zip(config.apps, config.document["applications"], strict=True))[:APPS_DIGESTED]
    return {name: _digest([shared, app])[:8] for name, app in apps}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def _read(text: object) -> Json:
    if text is not None and not isinstance(text, str):
        raise ServeConfigError(FIELD, "must be YAML text; write `serveConfigV2: |`")
    try:
        document = yamltext.load(text or "")
    except yamltext.YamlError as error:
        raise ServeConfigError(FIELD, str(error)) from error
    if document is None:
        raise ServeConfigError(FIELD, "is required")
    if not isinstance(document, dict):
        raise ServeConfigError(FIELD, "must be a mapping with a list of applications")
    return document


def _app_name(application: Any, field: str) -> str:
    if not isinstance(application, dict):
        raise ServeConfigError(field, "must be a mapping")
    import_path = application.get("import_path")
    if import_path in (None, ""):
        raise ServeConfigError(f"{field}.import_path", "is required")
    if not isinstance(import_path, str):
        raise ServeConfigError(f"{field}.import_path", "must be a string")
    name = application.get("name")
    if isinstance(name, dict | list):
        raise ServeConfigError(f"{field}.name", "must be a string")
    # Older Ray turns a number into a string, and newer Ray refuses it.
    return DEFAULT_APP if name in (None, "") else str(name)


_HEADING = re.compile(r"(?<!\d)(\d{1,6}) validation errors? for \S{1,200}\r?\n")
_V1_REPR = re.compile(
    r"""\{'loc': \((?P<at>[^()]{0,500})\), 'msg': (?P<quote>['"])(?P<message>(?:\\.|(?!(?P=quote))[^\\]){0,2000})"""
)
_DETAILS = re.compile(r" \[type=| \(type=|input_value=")
_ECHO = re.compile(r"[{\[]|\b(?:[Gg]ot|[Rr]eceived)(?::| (?=[^a-z]))")
_QUOTED = re.compile(r"""(?<!\w)(['"]).*?(?:\1(?!\w)|$)""")
_VOCABULARY = re.compile(r"""['"](?:.{1,3}|[a-z_]{1,32}|/[a-z/_-]{0,32}|(?:[A-Z][a-z]+){1,3})['"]""")
_FIELD_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}")
_NOT_FIELDS = frozenset({"__root__", "int", "float", "str", "bool", "constrained-int", "constrained-float"})
_LONGEST_BODY = 200_000
_LONGEST_MESSAGE = 200


def explain_rejection(body: str, known: Collection[str]) -> str:
    """One line from Ray's answer to a config that it refused, without the input that the answer quotes."""
    steps, message, count = _first_error(body[-_LONGEST_BODY:])
    message = _line(message, known)
    more = f" (and {count - 1} more)" if count > 1 else ""
    return f"{scrub(_field(steps), known)}: {message or 'Ray refused it'}{more}"


def explain_error(body: str, known: Collection[str]) -> str:
    """The same for an answer that is no verdict on the config, and so names no field."""
    return _line(_first_error(body[-_LONGEST_BODY:])[1], known)


def _line(message: str, known: Collection[str]) -> str:
    # Scrubbed before anything is cut, since half of a secret is no longer recognised.
    message = _without_input(scrub(_DETAILS.split(message)[0], known).replace("[masked]", "..."))
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 3] + "..."


def _first_error(body: str) -> tuple[list[str], str, int]:
    """Where the first error is, what it says, and how many there are."""
    if headings := list(_HEADING.finditer(body)):
        first, _, rest = body[headings[-1].end() :].partition("\n")
        count = int(headings[-1][1])
        if first.startswith(" "):
            return [], first, count
        return re.split(r" -> |\.", first.strip()), rest.partition("\n")[0], count
    if found := _V1_REPR.search(body):
        steps = [step.strip(" '\"") for step in found["at"].split(",") if step.strip()]
        return steps, found["message"].replace("\\n", " ").replace("\\", ""), body.count("{'loc': (")
    lines = [line for line in body.splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]{0,200}(?:Error|Exception)\b", line)]
    return [], (raised or lines or [""])[-1], 1


def _field(steps: list[str]) -> str:
    field = FIELD
    for step in steps[:12]:
        if step.isdecimal():
            field += f"[{step}]"
        elif _FIELD_NAME.fullmatch(step) and step not in _NOT_FIELDS:
            field += f".{step}"
    return field


def _without_input(message: str) -> str:
    """Ray's validators repeat the value at fault. Only what looks like a field or a choice may stay in quotes."""
    message = "".join(char if char.isprintable() else " " for char in message[: 10 * _LONGEST_MESSAGE])
    message = _QUOTED.sub(lambda found: found[0] if _VOCABULARY.fullmatch(found[0]) else '"..."', message)
    return " ".join(_ECHO.split(message)[0].split()).removeprefix("Value error, ").rstrip(" ,:;")
