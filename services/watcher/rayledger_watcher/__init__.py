"""The watcher: lists and watches Kubernetes objects, masks their secrets, and publishes them as observations."""
