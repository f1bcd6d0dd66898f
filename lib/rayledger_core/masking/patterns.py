"""Finds secrets in free text.

Logs are written by anyone, so every search is linear: a repeat is bounded, or begins only at the start of a run
and consumes it.
"""

import re
from collections.abc import Iterator

from rayledger_core.masking.names import is_harmless, is_secret_name

Span = tuple[int, int]

_NAME_HINT = re.compile(r"pass|pw|secret|token|key|cred|auth|sig|bearer|cookie|conn|webhook|dsn|jwt|salt|sas|pat(?!h)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)"""
    r"""(?:(?P<closed>\\{0,7}["']\]?)?[ \t]{0,8}(?P<sign>=>|=(?!=)|:(?!//))(?P<gap>[ \t]{0,40})|(?<=\w)[ \t]{1,40})"""
)
_ENV_ENTRY = re.compile(
    r"""\b[Nn]ame\\{0,7}["']?: ?\\{0,7}["']?(?P<name>[\w.-]{1,256}+)\\{0,7}["']?,?\s{0,80}+"""
    r"""\\{0,7}["']?[Vv]alue\\{0,7}["']?: ?"""
)
_OPENING = re.compile(r"""[bu]?(\\{0,7})(["'])""")
_SCHEME = re.compile(r"(?i:bearer|basic|token) +")
_SUBSTITUTION = re.compile(r"\$\([^()\n]{1,200}\)")
_SHELL_WORD = re.compile(r"""(?:[^\s"';&]|["'](?=\w))*+""")
_PLAIN_VALUE = re.compile(r"""(?:[^\s"']|["'](?=\w))*+""")
_PROSE = re.compile(r"[A-Za-z][a-z]{0,15}(?::| +\S)")
_SMALL_NUMBER = re.compile(r"\d{1,3}")

_URL_PASSWORD = re.compile(
    r"""://(?P<user>[^\s/:"']{0,512}+):(?!\d{1,5}[/?,])"""
    r"""(?P<password>[^\s/"]{1,4096}(?=@)|(?:(?!://)[^\s@"']){1,256}+(?=@))"""
)
_SHORTEST_TOKEN_AS_USER = 20

# Each is a hint that is cheap to look for in lower-cased text, and a pattern whose last group is the secret.
_SHAPES = tuple(
    (re.compile(hint), re.compile(pattern))
    for hint, pattern in (
        (r"://", r"""(?i:https?|redis|rediss|nats|amqps?)://([^\s/:@"']{1,4096}+)@"""),
        (r"://", r"""[?&](?i:key|code)=([^\s&"']++)"""),
        (r"@tcp\(", r"""(?<![\w.-])[\w.-]{1,100}+:([^\s"']{1,256}?)@tcp\("""),
        (r"hooks", r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]++)"),
        (r"bearer", r"\b(?i:bearer) {1,8}(?![a-z]{1,15}(?![\w.~+/=-]))([\w.~+/=-]{6,}+)(?!:[0-9a-f]{12})"),
        (r"private key", r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{1,50}-----|\Z))"),
        (r"eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"),
        (r"akia|asia", r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b"),
        (r"hf_|gh[pousr]_|k_live_|npm_", r"(?<![A-Za-z0-9])((?:hf|gh[pousr]|[sr]k_live|npm)_[A-Za-z0-9]{20,}+)"),
        (
            r"sk-|github_pat_|glpat-|xox|aiza|ya29|pypi-",
            r"(?<![\w-])((?:sk-|github_pat_|glpat-|xox[abeprs]-|AIza|ya29\.|pypi-AgE)[\w-]{20,}+)",
        ),
        (r"redis-cli", r"""\bredis-cli\b[^\n;&|]{0,200}? -a +["']?([^\s"';&]++)"""),
        (r"curl", r"""\bcurl\b[^\n;&|]{0,200}? (?:-u|--user)[ =]?["']?[^\s:]{0,100}:([^\s"';&]++)"""),
        (r"login|sshpass|mysql", r"""\b(?:login|sshpass|mysql)\b[^\n;&|]{0,200}? -p ?["']?([^\s"';&]++)"""),
        (r"wandb", r"""\bwandb login (?:--relogin )?["']?([^\s"';&-][^\s"';&]*+)"""),
        # pydantic shortens the input that it quotes, which can cut a secret off from its name.
        (r"input_value=", r"input_value=([^\n]{0,60}?\.\.\.[^\n]{0,60}?), input_type="),
    )
)
_ANY_HINT = re.compile("|".join([_NAME_HINT.pattern, *(hint.pattern for hint, _ in _SHAPES)]))


def secret_spans(text: str) -> list[Span]:
    """Where the secrets are, in no order and possibly overlapping."""
    lowered = text.lower()
    if not _ANY_HINT.search(lowered):
        return []
    spans = [found.span(1) for hint, shape in _SHAPES if hint.search(lowered) for found in shape.finditer(text)]
    spans.extend(_url_credentials(text))
    if _NAME_HINT.search(lowered):
        spans.extend(_assigned_values(text))
        spans.extend(_env_entries(text))
    return [(start, end) for start, end in spans if not is_harmless(text[start:end])]


def _url_credentials(text: str) -> Iterator[Span]:
    for found in _URL_PASSWORD.finditer(text):
        if is_harmless(text[found.start("user") : found.end()]):
            continue
        yield found.span("password")
        if len(found["user"]) >= _SHORTEST_TOKEN_AS_USER:
            yield found.span("user")


def _assigned_values(text: str) -> Iterator[Span]:
    """`NAME=value`, `name: value`, `"name": "value"` and `--name value`."""
    at = 0
    while found := _ASSIGNMENT.search(text, at):
        at = found.end()
        if is_secret_name(found["name"]) and _introduces_value(text, found):
            start, at = _value(text, at, _PLAIN_VALUE if found["sign"] == ":" else _SHELL_WORD)
            if not _SMALL_NUMBER.fullmatch(text, start, at):
                yield start, at


def _introduces_value(text: str, found: re.Match[str]) -> bool:
    name, after = found["name"], found.end()
    if not found["sign"]:
        return name.startswith("-") and not text.startswith("-", after)
    if text.startswith("{", after):
        return False
    if found["sign"] != ":" or found["closed"]:
        return True
    # An image's tag, or a host's port.
    if text.endswith("/", 0, found.start()) and not found["gap"]:
        return False
    if not name.isalpha() or "pass" in name.lower() or _SCHEME.match(text, after):
        return True
    # "failed to fetch token: unexpected status" and the import path "auth:app" name no secret.
    return not _PROSE.match(text, after) and (bool(found["gap"]) or name != "auth")


def _env_entries(text: str) -> Iterator[Span]:
    """An env var as Kubernetes writes it, in YAML, JSON or Go's notation."""
    at = 0
    while found := _ENV_ENTRY.search(text, at):
        at = found.end()
        if is_secret_name(found["name"]):
            start, at = _value(text, at, _PLAIN_VALUE)
            yield start, at


def _value(text: str, at: int, unquoted: re.Pattern[str]) -> Span:
    if text.startswith("[", at) and _OPENING.match(text, at + 1):
        return at + 1, _scan(r"[^\]\n]*+", text, at + 1)
    if opening := _OPENING.match(text, at):
        escapes, quote = opening.groups()
        # Inside a string that was itself quoted, the closing quote is escaped as the opening one was.
        inside = rf"(?:(?!{re.escape(escapes)}{quote})\\*+[^\n])*+" if escapes else rf"(?:[^\\\n{quote}]|\\.?)*+"
        start = _after_scheme(text, opening.end())
        return start, _scan(inside, text, start)
    start = _after_scheme(text, at)
    found = _SUBSTITUTION.match(text, start) or unquoted.match(text, start)
    value = found[0] if found else ""
    if reference := re.match(r"\$\{\w+\}|\$\(.*\)|\[masked\]", value):
        return start, start + max(reference.end(), len(value.rstrip(",)]}\\")))
    return start, start + len(value.rstrip(",)]}\\"))


def _after_scheme(text: str, at: int) -> int:
    found = _SCHEME.match(text, at)
    return found.end() if found else at


def _scan(pattern: str, text: str, at: int) -> int:
    found = re.compile(pattern).match(text, at)
    return found.end() if found else at
