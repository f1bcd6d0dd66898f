"""One module for each type of receiver."""

from rayledger_alerter.config import AlertmanagerConfig, ReceiverConfig, SlackConfig, WebhookConfig
from rayledger_alerter.receivers.alertmanager import Alertmanager
from rayledger_alerter.receivers.slack import Slack
from rayledger_alerter.receivers.webhook import Webhook

Receiver = Alertmanager | Slack | Webhook


def receiver_for(settings: ReceiverConfig) -> Receiver:
    match settings:
        case AlertmanagerConfig():
            return Alertmanager(settings)
        case SlackConfig():
            return Slack(settings)
        case WebhookConfig():
            return Webhook(settings)
