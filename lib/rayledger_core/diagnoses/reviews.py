from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from rayledger_core.view import View
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Policy


@dataclass
class Review:
    changes: list[tuple[Literal["opened", "updated", "resolved"], Incident]] = field(default_factory=list)
    wakes: dict[str, datetime | None] = field(default_factory=dict)


def review(view: View, touched: set[str], now: datetime, policy: Policy) -> Review:
    return Review()
