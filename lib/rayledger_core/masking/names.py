"""Which names hold secrets, and which values are harmless whatever their name."""

import functools
import re

PLACEHOLDER = re.compile(r"masked[:-][0-9a-f]{12}|\[masked\]")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Endings, so that PGPASSWORD and authtoken count and TOKENIZERS_PARALLELISM does not.
_SECRET_ENDINGS = tuple(
    "password passwords passwd passphrase passcode secret secrets token credential credentials "  # noqa: SIM905
    "apikey accesskey secretkey privatekey authkey connectionstring connstr".split()
)
_SECRET_LAST_WORDS = frozenset(
    "key keys pass pw pwd pat auth authorization bearer cookie creds dsn jwt salt sas sig signature webhook "  # noqa: SIM905
    "requirepass masterauth".split()
)
_SECRET_PHRASES = re.compile(
    r"\b(?:(?:api|access|secret|private|account|license) key|(?:api|auth|access) tokens"
    r"|connection string|webhook url)\b"
)
# These say where a secret is or how it is used.
_DESCRIBING_LAST_WORDS = frozenset(
    "arn budget count dir enabled endpoint env error exception expiration expiry file filename ids length limit "  # noqa: SIM905
    "method mode name names namespace path port prefix provider ref region seconds size source stdin timeout ttl "
    "type uri url usage version".split()
)
_SWITCH_WORDS = frozenset({"enable", "disable", "use", "no", "skip", "automount"})
_OTHER_SENSES = re.compile(
    r"\b(?:(?:bos|eos|pad|unk|sep|cls|mask|stop|max|min|num|per|first|next|start|end) token|token id"
    r"|(?:cache|foreign|group|hash|idempotency|index|label|object|partition|public|routing|sort|topology) keys?"
    r"|(?:forward|backward|first|second) pass)$"
)
_ORDINARY_NAMES = frozenset({"key", "keys", "Key", "PWD", "OLDPWD"})

_SWITCHES = frozenset(
    "FQ_RAY_IP RAY_AUTH_MODE RAY_ENABLE_K8S_TOKEN_AUTH RAY_PORT RAY_REDIS_ADDRESS RAY_enable_autoscaler_v2 "  # noqa: SIM905
    "RAY_external_storage_namespace STORAGE_BACKEND AZURE_STORAGE_AUTH_MODE".split()
)
_SECRET_HINT = re.compile(
    r"pass|pw|secret|token|key|cred|auth|salt|pepper|seed|psk|pin|login|cookie|code", re.IGNORECASE
)
_PLAIN_WORD = r"(?:[A-Z]?[a-z]{1,10}|[A-Z]{1,11})"
_ORDINARY = re.compile(
    rf"{_PLAIN_WORD}(?:[ ./:_-]{_PLAIN_WORD})?|(?:/[a-z_.-]{{1,16}})+/?"
    r"|v?\d{1,5}(?:[.,]\d{1,5})*[A-Za-z]{0,3}|[1-9]\d?0+"
)
_NO_VALUE = re.compile(rf"(?i:true|false)?|\$\(\w+\)|{PLACEHOLDER.pattern}")
_HARMLESS = re.compile(
    r"(?i:true|false|none|null)?"
    r"|(?:(?i:bearer|basic|token) )?"
    r"(?P<quote>\"?)(?:\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(\w+\)|\$\((?:cat |<)[^()]+\))(?P=quote)"
    r"|/[\w./-]+\.(?:crt|json|key|pem|txt|yaml)"
    rf"|{PLACEHOLDER.pattern}"
)
_LONGEST_NAME = 256


def is_secret_name(name: str) -> bool:
    return _is_secret_name(name[-_LONGEST_NAME:])


def is_switch(name: str) -> bool:
    """Whether this env var configures Ray or KubeRay, so that validation and diagnoses need its value."""
    return name in _SWITCHES


def is_no_value(value: str) -> bool:
    """Whether an env var is empty, a boolean, already masked, or a copy of another."""
    return _NO_VALUE.fullmatch(value) is not None


def is_ordinary(value: str, name: str = "") -> bool:
    """Whether this is a plain word, path or amount, as any message may hold, under a name that hints at nothing."""
    return len(value) < _LONGEST_NAME and bool(_ORDINARY.fullmatch(value)) and not _SECRET_HINT.search(name)


def is_harmless(value: str) -> bool:
    """Whether this is empty, a boolean, already masked, or only says where the secret is."""
    return _HARMLESS.fullmatch(value) is not None


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name in _ORDINARY_NAMES:
        return False
    phrase = " ".join(words)
    if words[-1] in _DESCRIBING_LAST_WORDS:
        return phrase.endswith("webhook url")
    if _OTHER_SENSES.search(phrase) or not _SWITCH_WORDS.isdisjoint(words[:3]):
        return False
    return (
        words[-1] in _SECRET_LAST_WORDS
        or any(word.endswith(_SECRET_ENDINGS) for word in words)
        or _SECRET_PHRASES.search(phrase) is not None
    )
