"""Prints each incident event, and after a stop carries on where it was: subscriber.py URL [NAME [INSTALLATION]]"""

import asyncio
import sys
from contextlib import suppress

import nats


async def main(url: str, name: str = "example", installation: str = "default") -> None:
    client = await nats.connect(url, max_reconnect_attempts=-1)
    while True:
        # Subscribing anew after each quiet spell also mends the consumer if NATS has lost it.
        with suppress(TimeoutError, nats.errors.Error):
            # NATS remembers, under the durable name, what has been acknowledged.
            subscription = await client.jetstream().pull_subscribe(f"rayledger.{installation}.incident.*", durable=name)
            try:
                while True:
                    for message in await subscription.fetch(timeout=5):
                        print(message.data.decode(), flush=True)
                        await message.ack_sync()
            finally:
                await subscription.unsubscribe()
        await asyncio.sleep(1)


asyncio.run(main(*sys.argv[1:]))
