"""Queries: functions from a ledger to a typed result. They work the same over HTTP and on a file."""
