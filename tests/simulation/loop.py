"""An asyncio loop on a clock of its own, which jumps to the next timer. Nothing in it depends on the real time."""

import asyncio
import heapq
import itertools
from collections import deque
from contextvars import Context, ContextVar, copy_context
from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, tzinfo=UTC)
CURRENT = ContextVar("process")


class Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args, self.context = callback, args, copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.seconds = 0.0
        self.interrupted = False
        self._paused = {}
        self._ready, self._timers, self._order = deque(), [], itertools.count()

    def now(self, _zone=None):
        return START + timedelta(seconds=self.seconds)

    def time(self):
        return self.seconds

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := Handle(callback, args, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.seconds + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        heapq.heappush(self._timers, (when, next(self._order), handle := Handle(callback, args, context)))
        return handle

    def call_outside(self, delay, callback, *args):
        """For what goes on whether or not the process that began it is paused."""
        return self.call_later(delay, callback, *args, context=Context())

    def pause(self, process):
        """As SIGSTOP does: its clock goes on, and whatever falls due waits."""
        self._paused.setdefault(process, [])

    def resume(self, process):
        self._ready.extend(self._paused.pop(process, ()))

    def is_paused(self, process):
        return process in self._paused

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None):
        return asyncio.Task(coroutine, loop=self, name=name, context=context)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Called when the garbage collector chooses, so nothing may depend on it."""

    def advance(self, seconds):
        """Runs whatever falls due in that time, unless it is interrupted."""
        ready, timers, until = self._ready, self._timers, self.seconds + seconds
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while not self.interrupted:
                if ready:
                    handle = ready.popleft()
                elif timers and timers[0][0] <= until:
                    when, _, handle = heapq.heappop(timers)
                    self.seconds = max(self.seconds, when)
                else:
                    self.seconds = until
                    return
                if self._paused and (process := handle.context.get(CURRENT)) in self._paused:
                    self._paused[process].append(handle)
                elif handle.callback:
                    handle.context.run(handle.callback, *handle.args)
        finally:
            asyncio._set_running_loop(outer)
