"""The store: appends the event stream to a SQL ledger, and serves it as an HTTP API and a web page."""
