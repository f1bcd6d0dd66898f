"""Generates a JSON Schema for each event type: `python -m rayledger_proto.schemas proto/schemas`."""

import json
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import create_model

from rayledger_proto.envelope import PAYLOADS, Event


def render() -> dict[str, str]:
    """The text of each schema, by file name."""
    files = {}
    for event_type, payload in PAYLOADS.items():
        fields: dict[str, Any] = {"type": (Literal[event_type], ...), "data": (payload, ...)}
        model = create_model(f"{payload.__name__}Event", __base__=Event, **fields)
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
        files[f"{event_type}.json"] = json.dumps(schema, indent=1) + "\n"
    return files


if __name__ == "__main__":
    for name, text in render().items():
        Path(sys.argv[1], name).write_text(text)
