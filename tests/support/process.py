"""A child process that a test can kill and start again."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.waiting import eventually


class Process:
    """Subclasses say when it `is_ready`. The output of every run is appended to `log_file`."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, log_file, **popen_options):
        self.command = [str(word) for word in command]
        self.log_file = log_file
        self._options = popen_options
        self._child = self._swept = None

    def is_ready(self):
        return True

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def start(self, *, wait=True):
        assert not self.running, f"{self.log_file.stem} is already running"
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0, **self._options
            )
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self, timeout=90):
        def ready():
            if not self.running:
                pytest.fail(f"{self.log_file.stem} exited with {self._child.returncode}:\n{self.log(40)}", False)
            return self.is_ready()

        eventually(ready, timeout, interval=0.1, what=f"{self.log_file.stem} is ready")

    def wait(self, timeout=30):
        """Wait for it to end by itself, and return its exit code."""
        return self._child.wait(timeout)

    def send_signal(self, number):
        self._child.send_signal(number)

    def kill(self, *, children=True):
        """SIGKILL it and, as the death of a container would, whatever it started."""
        if self._child is None:
            return
        # Once only, since the number may soon be another group's.
        if children and self._swept is not self._child:
            self._swept = self._child
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()

    def stop(self, timeout=30):
        """Ask it to end, and return its exit code."""
        self.send_signal(self.stop_signal)
        return self.wait(timeout)

    def restart(self, *, wait=True):
        """SIGKILL it if it runs, and start it with the same command."""
        self.kill()
        return self.start(wait=wait)

    def log(self, last=None):
        text = self.log_file.read_text(errors="replace") if self.log_file.exists() else ""
        return "\n".join(text.splitlines()[-last:]) if last else text
