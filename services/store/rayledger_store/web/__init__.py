"""The web page. It is rendered on the server, and a small script keeps it current. `routes` mounts it."""

from rayledger_store.web.routing import routes

__all__ = ["routes"]
