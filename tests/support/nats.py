"""A real nats-server with JetStream."""

import shutil
import socket

from tests.support.ports import free_port
from tests.support.process import Process
from tests.support.programs import installed

# As `dev/install` names them: Debian's, or else the one on PATH; and a recent release.
BUILDS = ("nats", "nats-current")


class NatsServer(Process):
    """Keeps its port and its data across `kill` and `start`."""

    def __init__(self, folder, build="nats", *, config=None, host="127.0.0.1", env=None):
        """`config` is the text of a configuration file."""
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.data = folder / "jetstream"
        program = installed(build) / "nats-server"
        command = [program, "-js", "-a", host, "-p", self.port, "-sd", self.data]
        if config:
            (folder / "server.conf").write_text(config)
            command += ["-c", folder / "server.conf"]
        super().__init__(command, folder / "nats.log", env=env)

    def is_ready(self):
        with socket.create_connection(("127.0.0.1", self.port), timeout=2) as connection:
            return connection.recv(4) == b"INFO"

    def wipe(self):
        """Kill it, delete every stream, and start it again."""
        self.kill()
        shutil.rmtree(self.data, ignore_errors=True)
        self.start()
