"""What has been sent to a cluster's Serve controller. It is kept in an annotation, so that it outlives the ledger."""

from typing import Self

from pydantic import ValidationError

from rayledger_core.ray import labels
from rayledger_core.state import KubeObject
from rayledger_proto.base import Model, Time

SERVE = labels.SERVE_RECORD


class Config(Model):
    config_id: str
    apps: tuple[str, ...]


class Sent(Config):
    incarnation: str
    attempt: int
    """Counts every submission to this cluster."""
    at: Time
    streak: int = 1
    """Submissions of this config to this head in quick succession."""
    retries: int = 0
    """Those of them that were made because an app had failed."""
    echoed: bool = False
    """Whether Ray reported this config's id after taking it. Older releases do not."""


class Rejected(Model):
    config_id: str
    message: str
    attempt: int


class ServeRecord(Model):
    intent: Sent | None = None
    """Written before the config is sent, and cleared when the outcome is known."""
    accepted: Sent | None = None
    rejected: Rejected | None = None

    @classmethod
    def on(cls, cluster: KubeObject) -> Self:
        try:
            return cls.model_validate_json(cluster.annotations.get(SERVE, "{}"))
        except ValidationError:
            return cls()

    @property
    def keeps_failing(self) -> bool:
        """Whether this is at least the third try in a row. Retries for a failed app were taken, and do not count."""
        return self.intent is not None and self.intent.streak - self.intent.retries >= 3

    @property
    def attempts(self) -> int:
        return max((each.attempt for each in (self.intent, self.accepted, self.rejected) if each), default=0)

    def annotation(self) -> dict[str, str]:
        return {SERVE: self.model_dump_json(exclude_none=True)}
