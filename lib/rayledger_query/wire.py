"""A page of events as JSON. An event's bytes are embedded as they are, which saves parsing them."""

from base64 import b64decode, b64encode
from datetime import datetime

import orjson

from rayledger_proto.base import Json, Position
from rayledger_query.ledger import EventPage, RawEvent


def dump_events(page: EventPage) -> bytes:
    answer: Json = {"events": [_dump(record) for record in page.events], "next": page.next and str(page.next)}
    if page.damaged:
        answer["damaged"] = [str(position) for position in page.damaged]
    return orjson.dumps(answer, option=orjson.OPT_UTC_Z)


def _dump(record: RawEvent) -> Json:
    content = {"event": orjson.Fragment(record.raw)} if record.readable else {"base64": b64encode(record.raw).decode()}
    return {"position": str(record.position), "time": record.time, "hash": record.hash, **content}


def load_events(body: bytes) -> EventPage:
    answer = orjson.loads(body)
    records, damaged = list(map(_load, answer["events"])), tuple(map(Position.parse, answer.get("damaged", ())))
    return EventPage(records, answer["next"] and Position.parse(answer["next"]), damaged)


def _load(item: Json) -> RawEvent:
    raw = orjson.dumps(item["event"]) if "event" in item else b64decode(item["base64"])
    return RawEvent(
        Position.parse(item["position"]), datetime.fromisoformat(item["time"]), item["hash"], raw, "event" in item
    )
