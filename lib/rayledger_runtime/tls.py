"""TLS contexts from the settings. PostgreSQL's TLS options are part of its URL."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from rayledger_runtime.errors import UserError, describe
from rayledger_runtime.settings import Settings


def for_listening(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    with _reading("--tls-cert and --tls-key"):
        context.load_cert_chain(settings.tls_cert or "", settings.tls_key, password="")
    return context


def for_nats(settings: Settings) -> ssl.SSLContext | None:
    """If this returns a context, the client refuses a server that offers no TLS."""
    if not (settings.nats_ca or settings.nats_cert or settings.nats_key):
        return None
    with _reading("--nats-ca"):
        context = ssl.create_default_context(cafile=settings.nats_ca)
    if settings.nats_cert or settings.nats_key:
        with _reading("--nats-cert and --nats-key"):
            context.load_cert_chain(settings.nats_cert or "", settings.nats_key, password="")
    return context


@contextmanager
def _reading(flags: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot use {flags} ({describe(error)})", "name PEM files, with no passphrase") from None
