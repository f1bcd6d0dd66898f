"""File locks by which every pytest process on the machine shares the one cluster."""

import fcntl
import os
import time
from contextlib import ExitStack, contextmanager

SLOTS = int(os.environ.get("CLUSTER_TEST_SLOTS", "2"))


@contextmanager
def turn(folder, *, exclusive):
    """Hold one slot, or all of them, and yield their numbers.

    Whoever waits for a slot holds the gate, so newcomers cannot overtake an exclusive test.
    """
    with ExitStack() as stack:
        slots = [stack.enter_context((folder / f"slot-{number}.lock").open("a")) for number in range(SLOTS)]
        with lock(folder / "gate.lock"):
            held = _take_all(slots) if exclusive else _take_one(slots)
        yield held


@contextmanager
def lock(path):
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _take_all(slots):
    for slot in slots:
        fcntl.flock(slot, fcntl.LOCK_EX)
    return list(range(SLOTS))


def _take_one(slots):
    while True:
        for number, slot in enumerate(slots):
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return [number]
        time.sleep(0.2)
