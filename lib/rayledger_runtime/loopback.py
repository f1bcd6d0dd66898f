"""Recognises loopback addresses, and finds which local user is at the other end of a connection."""

import re
import struct
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

Endpoint = tuple[IPv4Address | IPv6Address, int]

ATTEMPTS = 3
"""The connection table can skip an entry if it changes while it is being read."""


def is_loopback(address: str) -> bool:
    """Takes HOST or HOST:PORT."""
    return is_loopback_host(re.sub(r"(?<!:):\d+$", "", address))


def is_loopback_host(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def is_held_by(users: Collection[int], client: Sequence[Any], server: Sequence[Any]) -> bool:
    """Whether one of these users owns the client's socket of a TCP connection, given by its socket addresses."""
    endpoints = _endpoint(*client[:2]), _endpoint(*server[:2])
    connections = _from_kernel if sys.platform == "linux" else _from_processes
    return any(endpoints in connections(users) for _ in range(ATTEMPTS))


def _endpoint(host: str | bytes, port: int) -> Endpoint:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _from_kernel(users: Collection[int]) -> Iterator[tuple[Endpoint, Endpoint]]:
    """psutil would miss the connections of a process that hides its files, as sshd and sandboxed browsers do."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, user, _, inode, *_ = line.split()
            # A closed socket has no inode, and is listed as root's.
            if int(user) in users and int(inode):
                yield _kernel_endpoint(local), _kernel_endpoint(remote)


def _kernel_endpoint(text: str) -> Endpoint:
    host, port = text.split(":")
    words = (struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
    return _endpoint(b"".join(words), int(port, 16))


def _from_processes(users: Collection[int]) -> Iterator[tuple[Endpoint, Endpoint]]:
    # Imported here to keep start-up fast: every command loads this module, and few need psutil.
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective in users:
                for each in process.net_connections("tcp"):
                    if each.laddr and each.raddr:
                        yield _endpoint(*each.laddr), _endpoint(*each.raddr)
