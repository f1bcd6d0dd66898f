"""Authentication and authorization of the store's callers. The Kubernetes API server decides both."""
