"""What holds for any Kubernetes object: nested fields, quantities, times, YAML, diffs and digests."""
