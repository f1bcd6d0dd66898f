"""The cases that are not meant to pass. docs/kuberay-tests.md lists the same ones."""

from typing import NamedTuple


class Difference(NamedTuple):
    fails_at: str  # The assertion, in KubeRay 1.7.0. A failure anywhere else is a failure.
    gain: str


DIFFERENCES = {}

CANNOT_RUN = {
    "e2erayjob/TestRayJobSidecarMode/RayJob_Sidecar_Mode_should_restart_submitter_container_on_non-zero_exit": (
        "It needs Kubernetes 1.35, and reads the feature gates of KubeRay's own Deployment."
    ),
}
