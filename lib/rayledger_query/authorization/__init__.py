"""What a caller may see of a ledger."""
