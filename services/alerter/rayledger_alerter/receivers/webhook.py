"""A generic webhook, signed as the Standard Webhooks specification says."""

import standardwebhooks

from rayledger_alerter.config import WebhookConfig
from rayledger_alerter.http_sender import HttpSender
from rayledger_alerter.records import AlertState, Message
from rayledger_proto.deliveries import WebhookMessage
from rayledger_runtime.clock import now


class Webhook:
    def __init__(self, settings: WebhookConfig) -> None:
        self.settings = settings
        self._sender = HttpSender(settings)
        self._signers = [standardwebhooks.Webhook(secret.get_secret_value()) for secret in settings.secret]

    async def send(self, message: Message, state: AlertState) -> None:
        fields = {"type": f"alert.{message.change}", "timestamp": message.queued_at, "data": message.alert}
        body, time = WebhookMessage.model_validate(fields).model_dump_json(), now()
        headers = {
            "webhook-id": message.id,
            "webhook-timestamp": str(int(time.timestamp())),
            "webhook-signature": " ".join(signer.sign(message.id, time, body) for signer in self._signers),
        }
        await self._sender.post(self.settings.url, body.encode(), headers)
