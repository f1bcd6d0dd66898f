"""Exports: a slice of a ledger in one portable file."""
