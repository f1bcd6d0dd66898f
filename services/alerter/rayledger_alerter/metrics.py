"""The alerter's metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from rayledger_alerter.delivery_worker import DeliveryWorker
from rayledger_alerter.heartbeat import HeartbeatRelay
from rayledger_runtime.clock import now
from rayledger_runtime.metrics import COMPONENT, counter, gauge


def heartbeat_metrics(relay: HeartbeatRelay) -> Iterator[Metric]:
    yield gauge("rayledger_heartbeat_age_seconds", "Since the alerter heard the service.", COMPONENT, relay.ages)
    yield gauge("rayledger_heartbeat_failing", "Whether passing the heartbeat on last failed.", "to", relay.failing)


def delivery_metrics(workers: list[DeliveryWorker]) -> Iterator[Metric]:
    outcomes = {(each.name, str(outcome)): count for each in workers for outcome, count in each.outcomes.items()}
    firing = {each.name: sum(bool(state.episodes) for state in each.states) for each in workers}
    queued = {each.name: [m.queued_at for state in each.states for m in state.outbox] for each in workers}
    counts = {name: len(times) for name, times in queued.items()}
    ages = {name: (now() - min(times)).total_seconds() if times else 0 for name, times in queued.items()}
    failing = {each.name: each.failing for each in workers}
    yield counter("rayledger_alert_deliveries", "Attempts to deliver a message.", "receiver outcome", outcomes)
    yield gauge("rayledger_alerts_firing", "Alerts that are open.", "receiver", firing)
    yield gauge("rayledger_alert_queue_messages", "Messages that wait to be delivered.", "receiver", counts)
    yield gauge("rayledger_alert_queue_age_seconds", "How long the oldest of them has waited.", "receiver", ages)
    yield gauge(
        "rayledger_alert_receiver_failing", "Whether it is unreachable or refuses a message.", "receiver", failing
    )
