"""Takes secrets out of JSON: Kubernetes objects, Serve configs and Ray's replies.

The walk goes by the names of fields and not by their paths, so that a pod template is masked in the same way
wherever it stands, also in kinds and fields that did not exist when this was written.
"""

import hmac
import json
import re
from collections.abc import Callable, Collection
from typing import Any

import orjson

from rayledger_core.kube import yamltext
from rayledger_core.kube.digests import holds_digest
from rayledger_core.masking.names import PLACEHOLDER, is_harmless, is_no_value, is_ordinary, is_secret_name, is_switch
from rayledger_core.masking.text import SCRUBBED, Hide, redact, spellings
from rayledger_proto.base import Json
from rayledger_proto.policy import PodDefaults

_DROPPED = frozenset({"managedFields", "kubectl.kubernetes.io/last-applied-configuration"})
# Changing an identifier, a label, an amount or a schema would break a reference, a selector, a sum or a check.
_IDENTIFIERS = frozenset(
    "apiVersion containerID generateName groupName image imageID import_path kind name namespace "  # noqa: SIM905
    "route_prefix uid jobId podName rayClusterName serviceName".split()
)
_KEPT_MAPPINGS = frozenset(
    "allocatable capacity endpoints labels limits matchLabels nodeSelector openAPIV3Schema requests "  # noqa: SIM905
    "resources selector clusterSelector scaleStrategy".split()
)
# The planners write these themselves, from what is masked already, and must read them back whole.
_OUR_STATE = frozenset(
    f"rayledger.io/{name}"
    for name in (
        "attachment",
        "attempt",
        "built-from",
        "failed-attempts",
        "revisions",
        "serve",
        "template",
        "unconfirmed-spec",
    )
)
_LABELS = frozenset({"labels", "matchLabels", "selector"})
_ONE_VARIABLE = re.compile(r"([A-Z_][A-Z0-9_]*)=(.*)", re.DOTALL)
_MESSAGES = frozenset({"message", "note"})
_HTTP_LISTS = ("headers", "queryParams", "set", "add")
_DEEPEST = 120
# Writing text inside text doubles its quotes, so each level can double the size. Two are usual: a tool's copy of an
# object, and the Serve config in that.
_DEEPEST_EMBEDDING = 2
# For all of one object's embedded documents together, with their aliases written out.
_EMBEDDED_VALUES = 150_000
_EMBEDDED_CHARACTERS = 4 << 20

Rule = Callable[["_JsonMasker", Any, int], Any]


def mask(obj: Json, key: bytes, *, everything: bool = False, known: Collection[str] = ()) -> Json:
    """`obj` with each secret swapped for a keyed digest. The result shares unchanged parts with `obj`.

    `known` are other objects' secrets that its messages may quote.
    """

    def digest(secret: str) -> str:
        return "masked:" + hmac.digest(key, secret.encode(errors="surrogatepass"), "sha256").hex()[:12]

    masker = _JsonMasker(digest, everything)
    masked: Json = masker.fields(obj, 0)
    # Messages come last because they may quote a secret from anywhere else in the object.
    spelled = spellings(masker.secrets().union(known)) if masker.messages else ()
    for holder, name in masker.messages:
        holder[name] = redact(holder[name], lambda _: SCRUBBED, spelled)
    return masked


def secrets_in(value: Any, *, everything: bool = False) -> set[str]:
    """The raw values that masking would hide, and that must be taken out of messages too."""
    masker = _JsonMasker(lambda _: SCRUBBED, everything)
    masker.fields(value, 0)
    for holder, name in masker.messages:
        masker.text(holder[name])
    return masker.secrets()


def masked_defaults(defaults: PodDefaults) -> PodDefaults:
    """As events record them. Pods must be built from the settings' own."""
    masker = _JsonMasker(lambda _: SCRUBBED, everything=True)
    return PodDefaults.model_validate(masker.fields(defaults.model_dump(), 0))


def hides_secrets(masked: Json) -> bool:
    """Whether masking took anything out of this object's spec or metadata."""
    text = orjson.dumps([masked.get("spec"), masked.get("metadata")])
    return b"masked" in text and PLACEHOLDER.search(text.decode()) is not None


class _JsonMasker:
    """One pass over one object. Each public method masks one sort of value, and `_RULES` picks it by field name."""

    def __init__(self, hide: Hide, everything: bool) -> None:
        self._hide = hide
        self._everything = everything
        self._found: set[str] = set()
        self._variables: set[str] = set()
        """Values that are hidden only because every env var's is."""
        self._shown: set[str] = set()
        self.messages: list[tuple[Json, str]] = []
        self._embedding = 0
        self._values_left, self._characters_left = _EMBEDDED_VALUES, _EMBEDDED_CHARACTERS

    def hide(self, secret: str) -> str:
        self._found.add(secret)
        return self._hide(secret)

    def hide_variable(self, value: str, name: str = "") -> str:
        if not is_ordinary(value, name):
            self._variables.add(value)
        return self._hide(value)

    def secrets(self) -> set[str]:
        """A variable that repeats the object's name or image is no secret, and messages would be poorer without it."""
        return self._found | {value for value in self._variables if not any(value in each for each in self._shown)}

    def text(self, text: str) -> str:
        return redact(text, self.hide)

    def command_text(self, text: str) -> str:
        """Text that a shell or a program may take env vars from."""
        if not self._everything:
            return self.text(text)
        self.text(text)
        return redact(text, self.hide_variable, command=True)

    def secret(self, value: Any, depth: int) -> Any:
        """Hides every leaf."""
        if isinstance(value, dict | list):
            return self._each(value, depth, _JsonMasker.secret)
        if value is None or isinstance(value, bool) or is_harmless(str(value)):
            return value
        if isinstance(value, str):
            # A message may quote only a part, such as the token of "Bearer token".
            self.text(value)
        return self.hide(str(value))

    def fields(self, value: Any, depth: int) -> Any:
        """A value whose keys were chosen by an API, where `secret: {...}` is a volume and not a secret."""
        if isinstance(value, str):
            return self.text(value)
        if not isinstance(value, dict) or depth > _DEEPEST:
            return self._each(value, depth, _JsonMasker.fields)
        result: Json = {}
        for name, item in value.items():
            if name in _MESSAGES and isinstance(item, str):
                result[name] = item
                self.messages.append((result, name))
            elif name not in _DROPPED:
                result[name] = self._field(value, name, item, depth + 1)
        return result

    def _field(self, holder: Json, name: Any, item: Any, depth: int) -> Any:
        if rule := _RULES.get(name):
            return rule(self, item, depth)
        if _names_secret_value(holder, name):
            return self.secret(item, depth)
        if isinstance(item, str):
            if name in _IDENTIFIERS:
                self._shown.add(item)
                return item
            return self.secret(item, depth) if is_secret_name(str(name)) else self.text(item)
        if name in _LABELS and isinstance(item, dict):
            return (
                self.fields(item, depth) if "matchLabels" in item else {k: self._label(k, v) for k, v in item.items()}
            )
        if name in _KEPT_MAPPINGS and isinstance(item, dict):
            return item
        return self.fields(item, depth)

    def _label(self, name: Any, value: Any) -> Any:
        """Another program's digest would confirm a guess at a secret. A label may hold no colon."""
        if holds_digest(str(name), value) and not (str(name).startswith("ray.io/") or is_harmless(value)):
            return self._hide(value).replace(":", "-")
        return value

    def user_data(self, value: Any, depth: int) -> Any:
        """A value whose keys were chosen by its author."""
        if isinstance(value, str):
            return self.command_text(value)
        if depth > _DEEPEST or not isinstance(value, dict | list):
            return self._each(value, depth, _JsonMasker.user_data)
        if isinstance(value, list):
            return self._arguments(value, depth)
        result: Json = {}
        for name, item in value.items():
            if name == "env_vars":
                result[name] = self.env(item, depth + 1)
            elif is_secret_name(str(name)) or _names_secret_value(value, name):
                result[self._key(name)] = self.secret(item, depth + 1)
            else:
                result[self._key(name)] = self.user_data(item, depth + 1)
        return result

    def _key(self, name: Any) -> Any:
        """`{TOKEN:abc}` and `name: TOKEN=abc` are typos that make the value part of the name."""
        return self.text(name) if isinstance(name, str) and (":" in name or "=" in name) else name

    def _arguments(self, words: list[Any], depth: int) -> list[Any]:
        result = []
        for before, word in zip([None, *words], words, strict=False):
            flag, sign, value = word.partition("=") if isinstance(word, str) else ("", "", "")
            if _is_secret_flag(before) and not flag.startswith("--"):
                result.append(self.secret(word, depth + 1))
            elif self._everything and (named := _variable_argument(words[0], before, word)):
                result.append(f"{named[1]}={self._variable(named[1], named[2], depth + 1)}")
            # With a space in it, it may be several flags: the words of a Ray container are joined for a shell.
            elif sign and _is_secret_flag(flag) and " -" not in value:
                result.append(f"{flag}={self.secret(value, depth + 1)}")
            else:
                result.append(self.user_data(word, depth + 1))
        return result

    def env(self, value: Any, depth: int) -> Any:
        """A container's list of variables, or a runtime environment's mapping."""
        if depth > _DEEPEST:
            return SCRUBBED
        if isinstance(value, dict):
            return {self._key(name): self._variable(name, item, depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [self._env_entry(entry, depth + 1) for entry in value]
        return self._variable("", value, depth)

    def _env_entry(self, entry: Any, depth: int) -> Any:
        if not (isinstance(entry, dict) and "name" in entry):
            return self._variable("", entry, depth)
        return {
            name: self._env_value(entry["name"], item, depth) if name == "value" else self._field({}, name, item, depth)
            for name, item in (entry | {"name": self._key(entry["name"])}).items()
        }

    def _env_value(self, name: Any, value: Any, depth: int) -> Any:
        """Kubernetes refuses a number here, so validation must still see that it was no string."""
        masked = self._variable(name, value, depth)
        return {"number": masked} if isinstance(value, int | float) and isinstance(masked, str) else masked

    def _variable(self, name: Any, value: Any, depth: int) -> Any:
        if is_switch(str(name)):
            return self.address(value, depth)
        named = is_secret_name(str(name))
        if not self._everything or isinstance(value, dict | list | bool | None):
            return self.secret(value, depth) if named or self._everything else self.user_data(value, depth)
        if is_no_value(text := str(value)):
            return value
        # A message may quote only a part, such as the password of a URL.
        self.text(text)
        return (
            self.hide(text) if named and not is_harmless(text) else self.hide_variable(text, "" if named else str(name))
        )

    def address(self, value: Any, depth: int) -> Any:
        """Redis's may have a password in it with no scheme before it."""
        if isinstance(value, str) and "@" in value and "://" not in value:
            user, _, host = value.rpartition("@")
            self.text(f"redis://{value}")
            return f"{self.secret(user, depth)}@{host}"
        return self.text(value) if isinstance(value, str) else self.user_data(value, depth)

    def credential(self, value: Any, depth: int) -> Any:
        """Either a `value` or a `valueFrom`."""
        if not isinstance(value, dict):
            return self.secret(value, depth)
        return {name: item if name == "valueFrom" else self.secret(item, depth + 1) for name, item in value.items()}

    def annotations(self, value: Any, depth: int) -> Any:
        if not isinstance(value, dict):
            return self.user_data(value, depth)
        return {name: self._annotation(name, item, depth + 1) for name, item in value.items() if name not in _DROPPED}

    def _annotation(self, name: Any, value: Any, depth: int) -> Any:
        if name in _OUR_STATE:
            # In a tool's copy of the object, nothing keys its digests or outlines its errors.
            return self.secret(value, depth) if self._embedding else value
        if is_secret_name(str(name).rpartition("/")[2]) or holds_digest(str(name), value):
            return self.secret(value, depth)
        # Deployment tools keep a copy of the whole object in an annotation of their own.
        if isinstance(value, str) and value.startswith("{") and '"spec"' in value:
            return self._embedded(
                value, depth, _JsonMasker.fields, lambda copy: json.dumps(copy, separators=(",", ":"))
            )
        return self.user_data(value, depth)

    def http_values(self, value: Any, depth: int) -> Any:
        """A part of an HTTPRoute. A header or a query parameter of any name may carry a shared secret."""
        if isinstance(value, list):
            return self._each(value, depth, _JsonMasker.http_values)
        if not isinstance(value, dict) or depth > _DEEPEST:
            return self.fields(value, depth)
        taken = {
            name: self.http_values(value[name], depth + 1) for name in _HTTP_LISTS if isinstance(value.get(name), list)
        }
        if "name" in value and "value" in value:
            taken["value"] = self.secret(value["value"], depth)
        return self.fields({name: item for name, item in value.items() if name not in taken}, depth) | taken

    def route_action(self, value: Any, depth: int) -> Any:
        """What an OpenShift Route does to a header, whose name stands beside the action."""
        header = value.get("set") if isinstance(value, dict) else None
        if not isinstance(header, dict):
            return self.fields(value, depth)
        return self.fields(value | {"set": {}}, depth) | {"set": self.secret(header, depth + 1)}

    def tls(self, value: Any, depth: int) -> Any:
        """An OpenShift Route holds its private key in its spec."""
        if not (isinstance(value, dict) and "key" in value):
            return self.fields(value, depth)
        return self.fields(value | {"key": ""}, depth) | {"key": self.secret(value["key"], depth + 1)}

    def serve_config(self, value: Any, depth: int) -> Any:
        return self._embedded(value, depth, _JsonMasker.fields, yamltext.dump)

    def runtime_env(self, value: Any, depth: int) -> Any:
        return self._embedded(value, depth, _JsonMasker.user_data, yamltext.dump)

    def _embedded(self, text: Any, depth: int, rule: Rule, write: Callable[[Any], str]) -> Any:
        """Always written anew, since comments can hold secrets too."""
        if not isinstance(text, str):
            return rule(self, text, depth)
        if self._embedding >= _DEEPEST_EMBEDDING or self._exhausted:
            return self.secret(text, depth)
        try:
            document = yamltext.load(text)
        except yamltext.YamlError:
            return self.secret(text, depth)
        if not isinstance(document, dict):
            return "" if document is None else self.secret(text, depth)
        if not self._charge_budget(document):
            return self.secret(text, depth)
        deferred = len(self.messages)
        self._embedding += 1
        masked = rule(self, document, depth)
        self._embedding -= 1
        for holder, name in self.messages[deferred:]:
            holder[name] = self.text(holder[name])
        return write(masked)

    @property
    def _exhausted(self) -> bool:
        return min(self._values_left, self._characters_left) < 0

    def _charge_budget(self, document: Json) -> bool:
        """Counts the document against the limits for embedded ones. False once they are exceeded."""
        waiting: list[tuple[Any, int]] = [(document, 0)]
        while waiting and not self._exhausted:
            value, indent = waiting.pop()
            self._values_left -= 1
            # Each line of a value is indented when it is written.
            self._characters_left -= len(value) + indent * (value.count("\n") + 1) if isinstance(value, str) else indent
            if isinstance(value, dict | list):
                items = [*value, *value.values()] if isinstance(value, dict) else value
                waiting += ((item, indent + 2) for item in items)
        return not self._exhausted

    def _each(self, value: Any, depth: int, rule: Rule) -> Any:
        if not isinstance(value, dict | list):
            return value
        if depth > _DEEPEST:
            return SCRUBBED
        if isinstance(value, list):
            return [rule(self, item, depth + 1) for item in value]
        return {name: rule(self, item, depth + 1) for name, item in value.items()}


_RULES: dict[str, Rule] = {
    "annotations": _JsonMasker.annotations,
    "headServiceAnnotations": _JsonMasker.annotations,
    "env": _JsonMasker.env,
    "env_vars": _JsonMasker.env,
    "redisAddress": _JsonMasker.address,
    "redisPassword": _JsonMasker.credential,
    **dict.fromkeys(("matches", "requestHeaderModifier", "responseHeaderModifier"), _JsonMasker.http_values),
    "action": _JsonMasker.route_action,
    "tls": _JsonMasker.tls,
    "serveConfigV2": _JsonMasker.serve_config,
    "runtimeEnvYAML": _JsonMasker.runtime_env,
    **dict.fromkeys(
        ("args", "command", "entrypoint", "init_args", "init_kwargs", "runtime_env", "user_config"),
        _JsonMasker.user_data,
    ),
}


def _names_secret_value(holder: Json, name: Any) -> bool:
    """Whether this is the `value` beside a secret-like `name`, as in an HTTP header, or a Secret's content."""
    if name == "value":
        return isinstance(holder.get("name"), str) and is_secret_name(holder["name"])
    return name in ("data", "stringData") and holder.get("kind") == "Secret"


def _is_secret_flag(word: Any) -> bool:
    return isinstance(word, str) and word.startswith("-") and not {" ", "="} & set(word) and is_secret_name(word)


def _variable_argument(program: Any, before: Any, word: Any) -> re.Match[str] | None:
    """`NAME=value` as one argument, which no shell splits at its spaces."""
    alone = program in ("env", "/usr/bin/env") or before in ("-e", "--env", "-x")
    return _ONE_VARIABLE.fullmatch(word) if alone and isinstance(word, str) else None
