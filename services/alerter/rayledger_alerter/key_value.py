"""The alerter's state in NATS: a stream that keeps the last message of each subject.

A key-value bucket is the same thing, but leaves a marker for each deleted key, and lists keys through the ordered
consumer that is slow to notice a restart.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from nats.js import api
from nats.js.errors import APIError, NotFoundError

from rayledger_runtime.bus import Bus

MAX_BYTES = 128 << 20
IN_FLIGHT = 64
WRONG_LAST_SEQUENCE = 10071


class KeyValueStream:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._stream, self._subject = bus, bus.subjects.alerter_stream, bus.subjects.alerter_state

    async def ensure(self) -> None:
        async with self._bus.connected():
            with suppress(NotFoundError):
                await self._bus.jetstream.stream_info(self._stream)
                return
            await self._bus.add_stream(
                name=self._stream,
                subjects=[self._subject(">")],
                max_msgs_per_subject=1,
                max_bytes=MAX_BYTES,
                discard=api.DiscardPolicy.NEW,
            )

    async def get(self, key: str) -> tuple[bytes, int]:
        """The value and its revision, which is 0 if there is none."""
        try:
            message = await self._bus.message(self._stream, subject=self._subject(key))
        except NotFoundError:
            return b"", 0
        return message.data or b"", message.seq or 0

    async def under(self, prefix: str) -> list[bytes]:
        async with self._bus.connected():
            await self._bus.stream_info(self._stream)
            info = await self._bus.jetstream.stream_info(self._stream, subjects_filter=self._subject(f"{prefix}.*"))
        keys = [subject.removeprefix(self._subject("")) for subject in info.state.subjects or ()]
        return [value for key in keys if (value := (await self.get(key))[0])]

    async def compare_and_swap(self, key: str, value: bytes, revision: int) -> bool:
        """Writes only if the key still has that revision."""
        headers = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
        try:
            async with self._bus.connected():
                await self._bus.jetstream.publish(self._subject(key), value, headers=headers)
        except APIError as error:
            if error.err_code != WRONG_LAST_SEQUENCE:
                raise
            return False
        return True

    async def write(self, values: Mapping[str, bytes | None]) -> None:
        """None deletes."""
        items = list(values.items())
        for start in range(0, len(items), IN_FLIGHT):
            async with self._bus.connected():
                await asyncio.gather(*(self._write(*each) for each in items[start : start + IN_FLIGHT]))

    async def _write(self, key: str, value: bytes | None) -> None:
        if value is None:
            await self._bus.jetstream.purge_stream(self._stream, subject=self._subject(key))
        else:
            await self._bus.jetstream.publish(self._subject(key), value)
