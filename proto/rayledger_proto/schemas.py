"""Generates a JSON Schema for each event type: `python -m rayledger_proto.schemas proto/schemas`."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from rayledger_proto.deliveries import WebhookMessage
from rayledger_proto.envelope import PAYLOADS, Event


class _Described(GenerateJsonSchema):
    """Pydantic can take descriptions from docstrings too, but it does so on import, which slows every command."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for model in reversed(schema["cls"].__mro__):
            for name, text in _docstrings(model):
                if name in described["properties"]:
                    described["properties"][name]["description"] = text
        return described


def _docstrings(model: type) -> Iterator[tuple[str, str]]:
    if model.__module__.startswith("rayledger_proto.") and hasattr(sys.modules[model.__module__], model.__name__):
        [definition] = ast.parse(inspect.getsource(model)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    yield name, inspect.cleandoc(text)


def render() -> dict[str, str]:
    """The text of each schema, by file name."""
    files = {"webhook.json": _schema(WebhookMessage)}
    for event_type, payload in PAYLOADS.items():
        fields: dict[str, Any] = {"type": (Literal[event_type], ...), "data": (payload, ...)}
        model = create_model(f"{payload.__name__}Event", __base__=Event, **fields)
        files[f"{event_type}.json"] = _schema(model)
    return files


def _schema(model: type[BaseModel]) -> str:
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **model.model_json_schema(schema_generator=_Described),
    }
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    for name, text in render().items():
        Path(sys.argv[1], name).write_text(text)
