"""What `rayledger rollout` does. Kubernetes is read and written as the caller, never through a store."""
