"""Ports for the servers that tests start, which stay free while such a server starts or restarts.

The kernel gives a port from `bind(0)` to the next connection as soon as it is closed. These lie below its range and
Kubernetes' node ports, and above Ray's worker ports. Each process takes a block, by listening on its first port.
"""

import socket
from contextlib import suppress
from functools import cache
from itertools import cycle, islice

FIRST, END, BLOCK = 20_000, 30_000, 500


@cache
def _block():
    for first in range(FIRST, END, BLOCK):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", first)), cycle(range(first + 1, first + BLOCK))
    raise RuntimeError(f"every block of ports from {FIRST} to {END} is taken")


def free_port():
    for port in islice(_block()[1], BLOCK):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    raise RuntimeError("every port of this process's block is taken")
