"""What holds for any Kubernetes object: quantities, durations, YAML, diffs and digests."""
