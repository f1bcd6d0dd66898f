"""Lets the stand-ins sleep until something happens, so that waiting costs nothing."""

from collections import defaultdict


class Signals:
    def __init__(self, loop):
        self._loop, self._waiting = loop, defaultdict(list)

    def wait(self, name, until=None):
        self._waiting[name].append(future := self._loop.create_future())
        if until is not None:
            self._loop.call_at(until, lambda: future.done() or future.set_result(None))
        return future

    def send(self, name):
        for future in self._waiting.pop(name, ()):
            if not future.done():
                future.set_result(None)
