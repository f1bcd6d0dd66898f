"""Takes the values of Kubernetes Secrets out of what a workload printed."""

import base64
import re
from collections.abc import Collection, Iterator

from rayledger_core.masking.names import is_harmless, is_ordinary
from rayledger_core.masking.patterns import secret_spans
from rayledger_core.masking.text import SCRUBBED, SHORTEST_KNOWN, redact, spellings

MOST_PARTS = 2000
_SHORTEST_WITHIN_WORDS = 4
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*+-----END CERTIFICATE-----")
_SETTING = re.compile(r"""[\w.-]["']?[ \t]{0,8}[=:][ \t]{0,8}(?:"([^"\n]++)"|'([^'\n]++)'|([^\s"'{\[][^\s,;]*+))""")
_SMALL_NUMBER = re.compile(r"\d{1,3}")


class SecretValues:
    """What to look for in a text, given the data of some Secrets."""

    def __init__(self, data: Collection[bytes] = ()) -> None:
        whole = [value.decode(errors="replace") for value in data]
        parts = sorted({part for value in whole for part in _parts(value)})
        self.complete = len(parts) <= MOST_PARTS
        """False if the Secrets have more lines than are looked for."""
        binary = (base64.b64encode(value).decode() for value, text in zip(data, whole, strict=True) if "\ufffd" in text)
        values = {*whole, *map(str.strip, whole), *parts[:MOST_PARTS], *binary}
        values = {value for value in values if value.strip() and not _is_switch(value.strip())}
        self._spelled = spellings(values, shortest=_SHORTEST_WITHIN_WORDS)
        tiny = "|".join(re.escape(value) for value in sorted(values) if len(value) < _SHORTEST_WITHIN_WORDS)
        # A word by itself, or the argument of a one-letter flag.
        self._tiny = re.compile(rf"(?:(?<![\w\[])|(?<=\W-[A-Za-z]))(?:{tiny})(?!\w)") if tiny else None

    def scrub(self, text: str, known: Collection[str] = ()) -> str:
        """Also without what looks like a secret, and without the `known` values of a spec."""
        text = redact(text, lambda _: SCRUBBED, self._spelled | spellings(known))
        return self._tiny.sub(SCRUBBED, text) if self._tiny else text

    def of_several_lines(self, known: Collection[str] = ()) -> list[str]:
        """What `scrub` looks for that a program may print one line at a time."""
        return [value for value in self._spelled | spellings(known) if "\n" in value.strip()]


def _is_switch(value: str) -> bool:
    return value.lower() in ("true", "false") or _SMALL_NUMBER.fullmatch(value) is not None


def _parts(value: str) -> Iterator[str]:
    """A Secret often holds a whole file, of which a program prints one line or one setting."""
    value = _CERTIFICATE.sub("", value)
    yield from (value[start:end] for start, end in secret_spans(value))
    lines = (line.strip() for line in value.splitlines())
    yield from (line for line in lines if len(line) >= SHORTEST_KNOWN)
    settings = (found[found.lastindex or 0] for found in _SETTING.finditer(value))
    yield from (
        each for each in settings if len(each) >= SHORTEST_KNOWN and not (is_ordinary(each) or is_harmless(each))
    )
