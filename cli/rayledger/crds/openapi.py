"""Shorthand for OpenAPI schemas."""

from typing import Any

Schema = dict[str, Any]

STRING: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
INTEGER: Schema = {"type": "integer"}
INT32: Schema = {"type": "integer", "format": "int32"}
STRING_MAP: Schema = {"type": "object", "additionalProperties": STRING}


def record(*, required: list[str] | None = None, **fields: Schema) -> Schema:
    """Keeps the fields it does not list, so that none is lost in silence: validation reports them."""
    schema = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "properties": fields,
        "required": required,
    }
    return {key: value for key, value in schema.items() if value}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def one_of(*choices: str) -> Schema:
    return STRING | {"enum": list(choices)}


def immutable(schema: Schema) -> Schema:
    return schema | {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot be changed"}]}
