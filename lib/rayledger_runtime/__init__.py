"""What the services share: the bus, the Kubernetes transport, the Lease and health."""
