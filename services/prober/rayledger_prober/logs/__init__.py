"""Saves the log tails of containers that have terminated or are stuck."""
