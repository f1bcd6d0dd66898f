"""Reads the objects in YAML or JSON, and remembers the line of each field."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rayledger.files import text_of
from rayledger_core.kube import yamltext
from rayledger_core.kube.yamltext import Document, YamlError
from rayledger_runtime.files import UnreadableFile

_BLANK = re.compile(r"\s*")
_LEGAL_ONLY_IN_JSON = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x7f-\x9f\ufffe\uffff\u2028\u2029]")


@dataclass(frozen=True)
class Manifest:
    """One object, and where it was written."""

    body: dict[str, Any]
    document: Document
    path: yamltext.Path
    """From the top of the document to the object, which may be an item of a list."""
    lines_before: int

    def line(self, path: yamltext.Path) -> int:
        """The line of that field or, if it is missing, of its nearest parent."""
        place, rest = self.document.place.find(self.path + path)
        if rest and place.block_line is not None:
            return self.lines_before + place.block_line + self._line_in_text(path[: -len(rest)], rest) - 1
        return self.lines_before + place.line

    def repeated(self) -> list[yamltext.Path]:
        depth = len(self.path)
        return [path[depth:] for path in self.document.repeated if path[:depth] == self.path]

    def _line_in_text(self, field: yamltext.Path, inner: yamltext.Path) -> int:
        """For a field that itself holds YAML. If that does not parse, the line at which it stops."""
        text: Any = self.body
        for step in field:
            text = text[step]
        return _places(str(text)).find(inner)[0].line


@functools.lru_cache(maxsize=1)
def _places(text: str) -> yamltext.Place:
    try:
        yamltext.load(text)
    except YamlError as error:
        return yamltext.Place(min(error.line, len(text.splitlines())))
    return next((each.place for each in yamltext.documents(text) if each.value is not None), yamltext.Place(1))


def read(name: str) -> Iterator[Manifest]:
    """The objects in a file. Those before an error are yielded before `UnreadableFile` is raised."""
    text = text_of(name)
    try:
        for document, lines_before in _documents(text):
            yield from _objects(document.value, document, (), lines_before)
    except YamlError as error:
        raise _mistake(text, error.line) or UnreadableFile(
            f"column {error.column}: {error.problem}", error.line
        ) from None
    except UnreadableFile as error:
        raise _mistake(text, error.line or 1) or error from None


def _mistake(text: str, line: int) -> UnreadableFile | None:
    found = yamltext.likely_mistake(text, line)
    return UnreadableFile(found.problem, found.line) if found else None


def _documents(text: str) -> Iterator[tuple[Document, int]]:
    if text.lstrip()[:1] in ("{", "[") and _is_json(text):
        return _json_documents(text)
    # `helm install --dry-run` and `helm get all` end with free text.
    if re.search(r"(?m)^MANIFEST:$", text):
        text = re.split(r"(?m)^NOTES:$", text)[0]
    return ((document, 0) for document in yamltext.documents(text))


def _is_json(text: str) -> bool:
    """Whether it begins with a JSON value, and is not several of them with YAML's `---` or comments between."""
    try:
        json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return False
    return not re.search(r"(?m)^(?:---|#)", text)


def _json_documents(text: str) -> Iterator[tuple[Document, int]]:
    """Values one after another, as `jq` and `kubectl get --watch` print them."""
    decoder, end, lines_before, counted = json.JSONDecoder(), 0, 0, 0
    while (start := _skip_blanks(text, end)) < len(text):
        lines_before += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
            # Only the YAML parser knows lines, and it applies the limits.
            [located] = yamltext.documents(_LEGAL_ONLY_IN_JSON.sub("?" * 6, text[start:end]))
        except json.JSONDecodeError as error:
            raise YamlError(f"not valid JSON: {error.msg}", error.lineno, error.colno) from None
        except YamlError as error:
            raise YamlError(error.problem, lines_before + error.line, error.column) from None
        except (ValueError, RecursionError):
            raise YamlError("JSON that is nested too deeply or has too long a number", lines_before + 1) from None
        yield Document(value, located.place, located.repeated), lines_before


def _skip_blanks(text: str, at: int) -> int:
    blanks = _BLANK.match(text, at)
    return blanks.end() if blanks else at


def _objects(value: Any, document: Document, path: yamltext.Path, lines_before: int) -> Iterator[Manifest]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, document, (*path, index), lines_before)
    elif not isinstance(value, dict):
        if value is not None and not path:
            problem = "this is text and not a manifest; give `kubectl get` the flag `-o yaml`"
            raise UnreadableFile(problem, lines_before + document.place.line)
    elif isinstance(value.get("items"), list) and "spec" not in value:
        yield from _objects(value["items"], document, (*path, "items"), lines_before)
    elif value.keys() == {"type", "object"}:
        yield from _objects(value["object"], document, (*path, "object"), lines_before)
    else:
        yield Manifest(value, document, path, lines_before)
