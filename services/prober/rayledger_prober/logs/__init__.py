"""Saves the last words of containers that have ended or are stuck."""
