"""The Ray kinds: their fields, names, labels, spec hashes and validation."""
