"""NATS subjects: `rayledger.<installation>.<topic>.<namespace>`."""

import re
from dataclasses import dataclass

from rayledger_proto.base import Payload

TOPICS = ("observed", "probed", "decided", "acted", "checkpoint", "incident", "delivery", "gap")
NO_NAMESPACE = "_"
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Subjects:
    installation: str = "default"

    def __post_init__(self) -> None:
        if not DNS_LABEL.fullmatch(self.installation):
            raise ValueError("an installation's name is up to 63 lower-case letters, digits and inner hyphens")

    @property
    def stream(self) -> str:
        return f"rayledger_{self.installation}"

    @property
    def stored(self) -> list[str]:
        return [self.of(topic, "*") for topic in TOPICS]

    def of(self, topic: str, namespace: str = NO_NAMESPACE) -> str:
        return f"rayledger.{self.installation}.{topic}.{namespace}"

    def for_payload(self, data: Payload) -> str:
        namespace = data.about.namespace if data.about else ""
        return self.of(data.topic, namespace if DNS_LABEL.fullmatch(namespace) else NO_NAMESPACE)

    @property
    def heartbeat_stream(self) -> str:
        """Holds each service's last heartbeat, which shows when a downtime began. Not part of the ledger."""
        return f"{self.stream}_heartbeats"

    def heartbeat(self, service: str) -> str:
        return self.of("heartbeat", service)

    @property
    def alerter_stream(self) -> str:
        """Holds the alerter's open alerts and undelivered messages. Not part of the ledger."""
        return f"{self.stream}_alerter"

    def alerter_state(self, key: str) -> str:
        return self.of("alerter", key)

    @property
    def log_stream(self) -> str:
        """Holds saved logs until the store has them. Not part of the ledger."""
        return f"{self.stream}_logs"

    def log(self, key: str) -> str:
        return self.of("log", key)

    @property
    def incident_resync_request(self) -> str:
        return self.of("request", "incidents")

    @property
    def snapshot_request(self) -> str:
        return self.of("request", "snapshot")

    @property
    def new_stream_request(self) -> str:
        return self.of("request", "new-stream")
