"""Inputs for fuzzing, and the bounds that a parser must keep on them."""

import signal
import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass

from hypothesis import strategies as st


@contextmanager
def within(seconds, megabytes):
    """Counts CPU time, which other work on the machine does not add to, and what Python allocates."""

    def interrupt(*_):
        raise AssertionError(f"it took over {seconds} s of CPU time")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    tracemalloc.start()
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= megabytes << 20, f"it held {peak >> 20} MiB"


def phrases(*words, most=12):
    """Text made mostly of a grammar's own words, which gets further into a parser than random characters do."""
    return st.lists(st.one_of(*[st.sampled_from(words)] * 4, st.text(max_size=2)), max_size=most).map("".join)


@dataclass
class Stretched:
    """A long input that a failure can show in one line. Repeats are what make a search take quadratic time."""

    before: str
    repeated: str
    after: str
    length: int

    def __str__(self):
        return self.before + self.repeated * (self.length // len(self.repeated)) + self.after


def stretched(*words, length):
    short = phrases(*words, most=4)
    return st.builds(Stretched, short, short.filter(bool), short, st.just(length))


def json_values(keys, leaves, most=20):
    scalars = st.one_of(leaves, st.none(), st.booleans(), st.integers(-(2**63), 2**63), st.floats(-1e300, 1e300))
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4), max_leaves=most
    )
