"""Which running store a command asks."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rayledger.remote import ADVICE, DEFAULT_SERVER, Direct, NoStore, Remote, Way
from rayledger_runtime.errors import UserError
from rayledger_store.queries import API


@contextmanager
def running_store(
    server: str | None, installation: str | None, context: str | None, *, whole: bool = False
) -> Iterator[Remote]:
    """The one that is named. Else this machine's, then the cluster's; with a context, the cluster's first."""
    with ExitStack() as stack:

        def in_cluster() -> Way:
            # The Kubernetes client is slow to load.
            from rayledger.discovery import store_in_cluster

            return stack.enter_context(store_in_cluster(context, installation, _token()))

        if server:
            way: Way = Direct(server, _token())
        else:
            misses = []
            for find in (in_cluster, _local) if context else (_local, in_cluster):
                try:
                    way = find()
                    break
                except NoStore as miss:
                    misses.append(str(miss).partition("; ")[0])
            else:
                raise NoStore(f"{', and '.join(misses)}; {ADVICE}")
        yield Remote(way, installation, whole=whole)


def _local() -> Way:
    (way := Direct(DEFAULT_SERVER, _token())).get(f"{API}/head")
    return way


def _token() -> str | None:
    """Not a flag, which every process on the machine could read."""
    token = os.environ.get("RAYLEDGER_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError("RAYLEDGER_TOKEN is not a token: it must be one line of ASCII")
    return token or None
