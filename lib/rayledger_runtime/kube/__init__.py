"""The Kubernetes client: plain JSON in and out, with every reply's status checked."""

from rayledger_runtime.kube.client import ApiError, Kube, Reply, Unreachable
from rayledger_runtime.kube.resources import path_of

__all__ = ["ApiError", "Kube", "Reply", "Unreachable", "path_of"]
