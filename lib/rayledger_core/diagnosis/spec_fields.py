"""Names the fields of a spec that are behind an error.

What it says holds only words of the recorded spec, which is masked, and never a word of the error.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rayledger_core.causes.error_families import Family, family_of
from rayledger_core.diagnosis.claims import Evidence, inferred
from rayledger_core.kube import yamltext
from rayledger_core.kube.text import value
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.ray import labels
from rayledger_core.ray.errors import innermost_error
from rayledger_core.state import RayObject
from rayledger_proto.incidents import Claim

FIELDS_NAMED = 3
HEAD, SUBMITTER = labels.HEAD_GROUP, "submitter"
"""With the names of worker groups, these say in which pod an error arose."""
_MOST_FIELDS, _DEEPEST = 3000, 16
_STOCK = re.compile(r"Job entrypoint command failed with exit code|Running entrypoint for job .*")
"""What Ray says of every job that fails, and so names no field."""
_YAML_TEXTS = ("serveConfigV2", "runtimeEnvYAML")
_CHOSEN_KEYS = re.compile(r"\.(?:rayStartParams|env_vars|user_config|args|resources|limits|ray_actor_options)$")
_CHOSEN_VALUES = re.compile(
    r"\.(?:import_path|working_dir|py_modules|py_executable|pip|uv|conda|secretName|claimName|serviceAccountName|"
    r"redisAddress|route_prefix|rayStartParams|env_vars|user_config|args|command|entrypoint|image|mountPath|subPath|"
    r"accelerator_type|entrypointResources|jobId|grpc_servicer_functions|priorityClassName|runtimeClassName|value)\b"
    r"|(?:Ref|configMap|deployments\[\d+\])\.(?:name|key)$|(?i:port)$"
)
_COMMANDS = re.compile(r"\.(?:entrypoint|command\[\d+\]|args\[\d+\])$")
_COMMON = frozenset(
    "ray true false none null default python python3 bash /bin/bash /bin/sh /tmp name value memory cpu app main "  # noqa: SIM905
    "address port block resources error type model 0.0.0.0".split()
)
_NO_SUCH_DEPLOYMENT = re.compile(r"(?i)deployment.*(?:not exist|not found)|nonexistent deployment")
_SETTING = re.compile(r"\.([a-z]+(?:_[a-z]+)+)(?:\[0\])?$")
_UNSET_VARIABLE = re.compile(r"KeyError: '([A-Z]{1,20}(?:_[A-Z]{1,20}){1,5})'")


class SpecField(NamedTuple):
    path: str
    value: Any
    key: str = ""
    """Its name, if the author chose that: an env var's, a start parameter's or a resource's."""
    pod: str = ""
    """The group whose pods it describes, if any."""
    app: str = ""

    def __str__(self) -> str:
        hidden = self.value is None or PLACEHOLDER.search(str(self.value))
        return self.path if hidden else f"{self.path} ({value(self.value)})"


class Reading(NamedTuple):
    """What an error means for one spec."""

    family: Family | None
    fields: tuple[SpecField, ...]
    named: bool
    """Whether the error names these fields. Otherwise they only bear on its family."""

    @property
    def remedy(self) -> str:
        return self.family.remedy if self.family else ""

    def claims(self, *evidence: Evidence | None) -> tuple[Claim, ...]:
        """None, or one inferred claim."""
        listed = "; ".join(map(str, self.fields))
        fields = f"The error names what is set in {listed}." if self.named else f"See {listed}." if listed else ""
        text = " ".join(filter(None, [self.family and self.family.meaning, fields]))
        return (inferred(text, *evidence),) if text else ()


def read_error(obj: RayObject, text: str, *, pod: str = "", app: str = "") -> Reading:
    """Of the innermost error in `text`. `pod` is `HEAD`, `SUBMITTER` or a worker group, if that is known."""
    error = innermost_error(text)
    line = "\n".join((*error.inner, *error.outer)) if error else text[-2000:]
    line = _STOCK.sub("", line)
    fields = [each for each in fields_of(obj) if _agree(each.pod, pod) and _agree(each.app, app)]
    family = family_of(line) or _unset_variable(line)
    named = [each for each in fields if _is_named(each, line)]
    # A deployment is named after its class, which turns up in errors that the config has no part in.
    named = [each for each in named if not each.path.endswith("].name") or _NO_SUCH_DEPLOYMENT.search(line)]
    bearing = [each for each in fields if family and family.fields and re.search(family.fields, each.path)]
    bearing = [each for each in bearing if each.value is not False or "automount" in each.path]
    if both := [each for each in named if each in bearing]:
        return Reading(family, tuple(both[:FIELDS_NAMED]), named=True)
    if bearing and family and family.of_platform:
        return Reading(family, (*bearing, *named)[:FIELDS_NAMED], named=False)
    return Reading(family, tuple((named or bearing)[:FIELDS_NAMED]), named=bool(named))


def fields_named(obj: RayObject, message: str, *, pod: str = "") -> tuple[SpecField, ...]:
    """Those whose value a message of Kubernetes has in quotes."""
    own = (each for each in fields_of(obj) if _agree(each.pod, pod) and _CHOSEN_VALUES.search(each.path))
    return tuple(each for each in own if f'"{each.value}"' in message)[:FIELDS_NAMED]


def _agree(one: str, other: str) -> bool:
    return not (one and other) or one == other


def _unset_variable(line: str) -> Family | None:
    if not (found := _UNSET_VARIABLE.search(line)):
        return None
    meaning = "It reads an environment variable or a key that is not set where it ran."
    return Family("", rf"\b{found[1]}\b", meaning, "Set it in the runtime environment's env_vars, or in every group.")


def _is_named(field: SpecField, line: str) -> bool:
    return any(
        re.search(rf"(?<![\w./-])(?:--)?{re.escape(word)}(?![\w-]|\.\d)", line)
        for word in _words(field)
        if len(word) > 2 and word in line and word.lower() not in _COMMON
    )


def _words(field: SpecField) -> Iterator[str]:
    """The ways in which an error could refer to the field."""
    yield from (field.key, field.key.replace("-", "_"))
    yield from _SETTING.findall(field.path)
    text = str(field.value)
    if isinstance(field.value, bool) or PLACEHOLDER.fullmatch(text) or not _CHOSEN_VALUES.search(field.path):
        return
    if _COMMANDS.search(field.path):
        # Inline code shares words with any error that it raises.
        words = text.partition(" -c ")[0].partition("\n")[0].split()[:40]
        yield from (word.strip("'\";") for at, word in enumerate(words) if not at or re.search(r"^--|[/.]", word))
    elif field.path.endswith("import_path"):
        module, _, attribute = text.replace(":", ".").rpartition(".")
        yield from (text, f"named '{module}'", f"named '{module.partition('.')[0]}'", f"attribute '{attribute}'")
    elif re.search(r"\.(?:pip|uv|conda)\b", field.path):
        yield re.split(r"[=<>~!\[ ]", text)[0]
    elif not text.isdecimal() or int(text) > 1023:
        yield text.rstrip("/")


_FIELDS: WeakKeyDictionary[RayObject, list[SpecField]] = WeakKeyDictionary()


def fields_of(obj: RayObject) -> list[SpecField]:
    """Every value in its spec, including those of the Serve config and the runtime environment."""
    if obj not in _FIELDS:
        found = _leaves(SpecField("spec", obj.body.get("spec")), 0)
        _FIELDS[obj] = [each for each, _ in zip(found, range(_MOST_FIELDS), strict=False)]
    return _FIELDS[obj]


def _leaves(field: SpecField, depth: int) -> Iterator[SpecField]:
    path, held = field.path, field.value
    if isinstance(held, str) and path.endswith(_YAML_TEXTS):
        with suppress(yamltext.YamlError):
            held = yamltext.load(held)
    if depth > _DEEPEST or held is None:
        return
    if isinstance(held, dict):
        for key, item in held.items():
            pod = {"headGroupSpec": HEAD, "submitterPodTemplate": SUBMITTER}.get(key, field.pod)
            chosen = str(key) if _CHOSEN_KEYS.search(path) and not isinstance(item, dict) else ""
            yield from _leaves(SpecField(f"{path}.{key}", item, chosen, pod, field.app), depth + 1)
    elif isinstance(held, list):
        for index, item in enumerate(held):
            yield from _item(field._replace(path=f"{path}[{index}]", value=item), path, depth + 1)
    else:
        yield field


def _item(field: SpecField, of: str, depth: int) -> Iterator[SpecField]:
    item = field.value if isinstance(field.value, dict) else {}
    if of.endswith(".env") and (name := str(item.get("name", ""))):
        yield field._replace(path=f"{of}[{name}]", value=item.get("value"), key=name)
        field = field._replace(path=f"{of}[{name}].valueFrom", value=item.get("valueFrom"))
    elif of.endswith(".workerGroupSpecs"):
        field = field._replace(pod=str(item.get("groupName", "")))
    elif of.endswith(".applications"):
        field = field._replace(app=str(item.get("name") or "default"))
    yield from _leaves(field, depth)
