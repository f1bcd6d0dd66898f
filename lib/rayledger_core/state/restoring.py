"""Writes and reads a checkpoint's entries. Another release may have written them in another shape."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from rayledger_proto.base import Json

M = TypeVar("M", bound=BaseModel)


def stored_as(**names: str) -> ConfigDict:
    """Configures a model some of whose fields have other names in checkpoints."""
    return ConfigDict(alias_generator=lambda field: names.get(field, field), populate_by_name=True)


def dump(model: BaseModel) -> Json:
    return model.model_dump(mode="json", exclude_defaults=True, by_alias=True)


def lenient(model: type[M], entry: Json, key: str, dropped: list[str]) -> M | None:
    """The entry without the fields, or the members of a field, that do not fit. None if it cannot do without them.

    The path of whatever is left out is added to `dropped`.
    """
    while True:
        try:
            restored = model.model_validate(entry)
        except ValidationError as error:
            place = error.errors()[0]["loc"]
            if not place or place[0] not in entry:
                dropped.append(key)
                return None
            entry, path = _without(entry, str(place[0]), place[1] if len(place) > 1 else None)
            dropped.append(f"{key}/{path}")
        else:
            known = {field.alias or name for name, field in model.model_fields.items()}
            dropped.extend(f"{key}/{name}" for name in entry if name not in known)
            return restored


def _without(entry: Json, name: str, member: Any) -> tuple[Json, str]:
    value = entry[name]
    if isinstance(value, dict) and member in value:
        return entry | {name: {each: item for each, item in value.items() if each != member}}, f"{name}/{member}"
    if isinstance(value, list) and member in range(len(value)):
        return entry | {name: value[:member] + value[member + 1 :]}, f"{name}/{member}"
    return {each: item for each, item in entry.items() if each != name}, name
