"""Queries for a long-running reader, such as the web page. Start at `queries`.

A command reads the ledger once and exits. These queries keep projections of it in memory between calls, and read only
the events that are new.
"""
