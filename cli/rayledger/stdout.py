"""Makes a failure to write the answer end any command in the same way, however it prints."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rayledger_runtime.errors import UserError

STDOUT = 1
EXIT_OF_SIGPIPE = 141


class _Unwritable(Exception):
    """Not an OSError, which a command would take for a fault of its own files or connections."""


class _Output(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        # What is left in the buffer would fail again at exit.
        if self.failure:
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise _Unwritable from error


@contextmanager
def guarded() -> Iterator[None]:
    old = sys.stdout
    if old is None:
        # Or the next file to be opened would get its number, and the answer.
        os.dup2(os.open(os.devnull, os.O_RDONLY), STDOUT)
    output = _Output(STDOUT, "w", closefd=False)
    by_line = output.isatty() or bool(os.environ.get("PYTHONUNBUFFERED"))
    encoding, errors = (old.encoding, old.errors) if old else (None, None)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(output), encoding, errors, line_buffering=by_line)
    try:
        yield
    finally:
        with suppress(_Unwritable):
            sys.stdout.flush()
        if isinstance(output.failure, BrokenPipeError):
            sys.exit(EXIT_OF_SIGPIPE)
        if output.failure:
            cause = "it is closed" if output.failure.errno == errno.EBADF else output.failure.strerror
            raise UserError(f"cannot write to standard output: {cause}") from None
