"""One module for each type of receiver."""

from rayledger_alerter import config
from rayledger_alerter.receivers.alertmanager import Alertmanager
from rayledger_alerter.receivers.slack import Slack
from rayledger_alerter.receivers.webhook import Webhook

Receiver = Alertmanager | Slack | Webhook


def receiver_for(settings: config.Receiver) -> Receiver:
    match settings:
        case config.Alertmanager():
            return Alertmanager(settings)
        case config.Slack():
            return Slack(settings)
        case config.Webhook():
            return Webhook(settings)
