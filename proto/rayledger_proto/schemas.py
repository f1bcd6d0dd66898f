"""Generates a JSON Schema for each event type: `python -m rayledger_proto.schemas proto/schemas`."""

import json
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, create_model

from rayledger_proto.deliveries import WebhookMessage
from rayledger_proto.envelope import PAYLOADS, Event


def render() -> dict[str, str]:
    """The text of each schema, by file name."""
    files = {"webhook.json": _schema(WebhookMessage)}
    for event_type, payload in PAYLOADS.items():
        fields: dict[str, Any] = {"type": (Literal[event_type], ...), "data": (payload, ...)}
        model = create_model(f"{payload.__name__}Event", __base__=Event, **fields)
        files[f"{event_type}.json"] = _schema(model)
    return files


def _schema(model: type[BaseModel]) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    for name, text in render().items():
        Path(sys.argv[1], name).write_text(text)
