"""Queries: functions from a ledger to a typed result. They work the same over HTTP and on a file.

Each query is a module named for its command. It takes a `LedgerReader`, which wraps any `Ledger`, prints nothing, and
returns a `QueryResult`: the answer, with its cluster and whatever makes it unreliable.
"""
