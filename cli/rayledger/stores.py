"""Which running store a command asks."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rayledger.contexts import leads_to
from rayledger.terminal import plain
from rayledger_query.http_ledger import ADVICE, DEFAULT_SERVER, HttpLedger, HttpTransport, NoStore, Transport
from rayledger_query.ledger import API
from rayledger_runtime.errors import UserError
from rayledger_runtime.kubeconfig import Kubeconfig, NoCluster

FOREIGN_ADVICE = f"pass that cluster's --context, or --server {DEFAULT_SERVER} alone, to ask this machine's store"


class _Foreign(NoStore):
    """This machine's store answers, but is not known to be of the cluster in question."""

    def __init__(self, message: str) -> None:
        super().__init__(message, expected=True)


@contextmanager
def running_store(
    server: str | None, installation: str | None, context: str | None, *, whole: bool = False
) -> Iterator[HttpLedger]:
    """The one that is named. Else this machine's, then the cluster's; with a context, the cluster's first.

    This machine's is used only if it is of the context's cluster.
    """
    if context:
        Kubeconfig.from_environment().context(context)
    with ExitStack() as stack:

        def in_cluster() -> Transport:
            # The Kubernetes client is slow to load.
            from rayledger.discovery import store_in_cluster

            return stack.enter_context(store_in_cluster(context, installation, _token()))

        def local() -> Transport:
            return _local(installation, context)

        if server:
            way: Transport = _named(server, installation, context)
        else:
            misses = []
            for find in (in_cluster, local) if context else (local, in_cluster):
                try:
                    way = find()
                    break
                except NoStore as miss:
                    misses.append(miss)
            else:
                causes = ", and ".join(str(miss).partition("; ")[0] for miss in misses)
                advice = FOREIGN_ADVICE if any(isinstance(miss, _Foreign) for miss in misses) else ADVICE
                raise NoStore(f"{causes}; {advice}", expected=any(miss.expected for miss in misses))
        yield HttpLedger(way, installation, whole=whole)


def _named(server: str, installation: str | None, context: str | None) -> Transport:
    way = HttpTransport(server, _token())
    recorded = HttpLedger(way, installation).head().cluster if context else None
    if recorded and leads_to(Kubeconfig.from_environment(), context, recorded) is False:
        raise UserError(
            plain(
                f"the store at {way.where} is of the cluster {recorded}, and the context {context!r} leads to another"
            )
            + "; leave out --server or --context"
        )
    return way


def _local(installation: str | None, context: str | None) -> Transport:
    way = HttpTransport(DEFAULT_SERVER, _token())
    if way.get(f"{API}/head")[0] == 403:
        raise NoStore(f"the store at {way.where} refuses this user")
    kubeconfig = Kubeconfig.from_environment()
    if (recorded := HttpLedger(way, installation).head().cluster) is None:
        if context:
            raise _Foreign(f"the store at {way.where} does not say which cluster it is of")
        return way
    try:
        if same := leads_to(kubeconfig, context, recorded):
            return way
    except NoCluster:
        return way
    chosen = f"the context {name!r}" if (name := context or kubeconfig.current_context) else "this pod's account"
    verdict = "may lead to another" if same is None else "leads to another"
    raise _Foreign(plain(f"the store at {way.where} is of the cluster {recorded}, but {chosen} {verdict}"))


def _token() -> str | None:
    """Not a flag, which every process on the machine could read."""
    token = os.environ.get("RAYLEDGER_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError("RAYLEDGER_TOKEN is not a token: it must be one line of ASCII")
    return token or None
