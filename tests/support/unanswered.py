"""Runs rayledger so that each place in it that asks NATS something gets no answer, twice.

The first request is lost on its way, and the answer to the second on its way back. A place is a chain of callers.
"""

import sys
import traceback
from collections import Counter
from pathlib import Path

from nats.aio.client import Client
from nats.errors import TimeoutError as NoAnswer

from rayledger.main import main

SAID = "no answer for"


def lose_requests():
    request, asked = Client.request, Counter()

    async def unreliable(*arguments, **options):
        ours = [
            frame
            for frame in traceback.extract_stack()
            if any(part.startswith("rayledger_") for part in Path(frame.filename).parts[-3:])
        ]
        place = tuple((frame.filename, frame.lineno) for frame in ours)
        asked[place] += 1
        if asked[place] > 2:
            return await request(*arguments, **options)
        if asked[place] == 2:
            await request(*arguments, **options)
        print(SAID, *(f"{Path(frame.filename).parent.name}.{frame.name}" for frame in ours), file=sys.stderr)
        raise NoAnswer

    Client.request = unreliable


if __name__ == "__main__":
    lose_requests()
    main()
