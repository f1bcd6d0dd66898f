"""Which addresses are this machine's own, and which of its users is at the other end of a connection."""

import re
import struct
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

End = tuple[IPv4Address | IPv6Address, int]

READINGS = 3
"""A list of connections that changes while it is read may skip one."""


def is_loopback(address: str) -> bool:
    """Takes HOST or HOST:PORT."""
    host = re.sub(r"(?<!:):\d+$", "", address)
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def is_held_by(users: Collection[int], client: Sequence[Any], server: Sequence[Any]) -> bool:
    """Whether one of these users has the client's end of a TCP connection open. The ends are as sockets give them."""
    ends = _end(*client[:2]), _end(*server[:2])
    connections = _from_kernel if sys.platform == "linux" else _from_processes
    return any(ends in connections(users) for _ in range(READINGS))


def _end(host: str | bytes, port: int) -> End:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _from_kernel(users: Collection[int]) -> Iterator[tuple[End, End]]:
    """psutil would miss the connections of a process that hides its files, as sshd and sandboxed browsers do."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, user, _, inode, *_ = line.split()
            # A closed socket has no inode, and is listed as root's.
            if int(user) in users and int(inode):
                yield _kernel_end(local), _kernel_end(remote)


def _kernel_end(text: str) -> End:
    host, port = text.split(":")
    words = (struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
    return _end(b"".join(words), int(port, 16))


def _from_processes(users: Collection[int]) -> Iterator[tuple[End, End]]:
    # Every command loads this module, and few need psutil.
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective in users:
                for each in process.net_connections("tcp"):
                    if each.laddr and each.raddr:
                        yield _end(*each.laddr), _end(*each.raddr)
