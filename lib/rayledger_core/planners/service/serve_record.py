"""What has been sent to a cluster's Serve controller. It is kept in an annotation, so that it outlives the ledger."""

from collections.abc import Collection
from typing import Self

from pydantic import ValidationError

from rayledger_core.ray import labels
from rayledger_core.state import KubeObject
from rayledger_proto.actions import StoredRevision
from rayledger_proto.base import Model, Time


class ConfigRef(Model):
    """Identifies a Serve config. Its text is in the RayService, and in a Secret of each cluster that was sent it."""

    config_id: str
    apps: tuple[str, ...]

    def without(self, apps: Collection[str]) -> "ConfigRef":
        """For asking whether the other apps run. If there are no others, none is left out."""
        others = tuple(name for name in self.apps if name not in apps)
        return ConfigRef(config_id=self.config_id, apps=others or self.apps)


class StoredConfig(ConfigRef):
    """One that the RayService no longer holds."""

    revision: StoredRevision


class SentConfig(ConfigRef):
    incarnation: str
    """Of the head that it was sent to."""
    attempt: int
    """Counts every submission to this cluster."""
    at: Time
    streak: int = 1
    """Submissions of this config to this head in quick succession."""
    retries: int = 0
    """Those of them that were made because an app had failed."""
    echoed: bool = False
    """Whether Ray reported this config's id after taking it. Older releases do not."""
    target_capacity: int | None = None
    shutdown_seconds: int | None = None
    """What was added to it during an incremental upgrade."""


class RejectedConfig(Model):
    config_id: str
    message: str
    attempt: int


class ServeRecord(Model):
    intent: SentConfig | None = None
    """Written before the config is sent, and cleared when the outcome is known."""
    accepted: SentConfig | None = None
    rejected: RejectedConfig | None = None

    @classmethod
    def on(cls, cluster: KubeObject) -> Self:
        try:
            return cls.model_validate_json(cluster.annotations.get(labels.SERVE_RECORD, "{}"))
        except ValidationError:
            return cls()

    @property
    def last_sent(self) -> SentConfig | None:
        """Leaves out a config that Ray rejected."""
        return self.intent or self.accepted

    @property
    def keeps_failing(self) -> bool:
        """Whether this is at least the third try in a row. Retries for a failed app were accepted, and do not count."""
        return self.intent is not None and self.intent.streak - self.intent.retries >= 3

    @property
    def attempts(self) -> int:
        return max((each.attempt for each in (self.intent, self.accepted, self.rejected) if each), default=0)

    def annotation(self) -> dict[str, str]:
        return {labels.SERVE_RECORD: self.model_dump_json(exclude_none=True)}
