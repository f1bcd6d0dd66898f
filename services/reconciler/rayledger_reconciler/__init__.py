"""The reconciler: builds a view from the stream, runs the engine over it, and makes the Kubernetes writes."""
