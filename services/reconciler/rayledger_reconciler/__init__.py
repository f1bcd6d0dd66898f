"""The reconciler: folds the stream, diagnoses, decides, and makes the Kubernetes writes."""
