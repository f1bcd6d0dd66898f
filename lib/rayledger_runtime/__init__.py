"""What the services share: the NATS bus, the Kubernetes client, Leases, settings, metrics and health checks."""
