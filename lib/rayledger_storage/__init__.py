"""The ledger in SQL and in export files: the hash chain, migrations and retention."""
