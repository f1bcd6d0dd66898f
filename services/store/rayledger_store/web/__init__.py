"""The web page: rendered here, kept fresh by a little script. `routes` says how to mount it."""

from rayledger_store.web.ledger import Read
from rayledger_store.web.routing import routes

__all__ = ["Read", "routes"]
