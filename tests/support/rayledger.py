"""The program under test, run as a user runs it: all in one process, or one process a service."""

import json
import os
import subprocess

from tests.support import http
from tests.support.ports import free_port
from tests.support.process import Process
from tests.support.programs import RAYLEDGER


class Server(Process):
    """A long-running command that answers /readyz. `namespace=None` means all namespaces."""

    def __init__(self, arguments, namespace, log_file, env=None):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [RAYLEDGER, *arguments, "--listen", address, *(["-n", namespace] if namespace else [])]
        super().__init__(command, log_file, env=os.environ | (env or {}))

    def is_ready(self):
        reply = http.request(f"{self.url}/readyz", timeout=5)
        assert reply.status == 200, reply
        return True


class Reader:
    """The reading commands, for a class that has the `url` of a store and a `namespace`."""

    def cli(self, *arguments, exit_code=0):
        """What the command prints for a person. `exit_code=None` accepts any."""
        scope = ["-n", self.namespace] if self.namespace else ["-A"]
        if {"-n", "-A", "verify"} & set(arguments):
            scope = []
        command = [RAYLEDGER, *arguments, "--server", self.url, *scope]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | {"COLUMNS": "200"})
        assert exit_code in (None, done.returncode), (
            f"rayledger {' '.join(arguments)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done.stdout

    def json(self, *arguments, exit_code=0):
        return json.loads(self.cli(*arguments, "-o", "json", exit_code=exit_code))


class Rayledger(Server, Reader):
    """`rayledger run`. It keeps its port and its data across restarts."""

    def __init__(self, folder, namespace, *flags, mode="manage", env=None):
        self.namespace = namespace
        self.data_dir = folder / "data"
        arguments = ["run", "--mode", mode, "--data-dir", self.data_dir, *flags]
        super().__init__(arguments, namespace, folder / "rayledger.log", env)


class SplitRayledger(Reader):
    """`rayledger serve`, with each process as an attribute: `store`, `watcher`, `reconciler` and `prober`."""

    def __init__(self, folder, namespace, nats_url, database_url, *flags, mode="manage", env=None):
        def service(name, *own_flags):
            arguments = ["serve", name, "--mode", mode, "--nats-url", nats_url, *own_flags, *flags]
            return Server(arguments, namespace, folder / f"{name}.log", env)

        self.namespace = namespace
        self.store = service("store", "--database-url", database_url)
        self.watcher = service("watcher")
        self.reconciler = service("reconciler")
        self.prober = service("prober")
        self.services = [self.store, self.watcher, self.reconciler, self.prober]
        self.url = self.store.url

    def start(self, *, wait=True):
        for service in self.services:
            service.start(wait=False)
        if wait:
            for service in self.services:
                service.wait_ready()
        return self

    def kill(self):
        for service in self.services:
            service.kill()

    def log(self, last=None):
        return "\n".join(f"[{service.log_file.stem}]\n{service.log(last)}" for service in self.services)
