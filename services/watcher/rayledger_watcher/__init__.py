"""The watcher: publishes what Kubernetes says, with secrets masked."""
