"""The cases that are not meant to pass. docs/kuberay-tests.md lists the same ones."""

from typing import NamedTuple


class Difference(NamedTuple):
    shows: str  # A part of the output, such as the assertion's line in KubeRay 1.7.0. Any other failure is a failure.
    gain: str
    is_race: bool = False  # Timing decides whether the difference shows, so the case may also pass.


DIFFERENCES = {
    "e2e/TestRayClusterEmbeddedGCSFaultTolerance": Difference(
        " val: 3\n",
        "The actor outlives its head. The test counts to 2, counts once more, and expects 2 where the answer is 3.",
    ),
    "e2erayjob/TestRayJob/RayJob_has_exceed_SubmitterFinishedTimeout": Difference(
        "rayjob_test.go:439:",
        "A job that runs is not failed because the pod that follows its log has ended.",
    ),
    "e2erayjob/TestRayJob/RayCluster_status_update_propagates_to_RayJob": Difference(
        "rayjob_test.go:491:",
        "A false status that is written to a cluster is corrected at once, and not copied to its job.",
    ),
    "e2erayjob/TestRayJob/RayJob_PreRunningDeadlineSeconds_expires_during_Initializing_state": Difference(
        "rayjob_test.go:603:",
        "A job without an entrypoint is refused at once, and no cluster is started for it.",
    ),
    "e2erayjob/TestRayJobSidecarMode/Successful_RayJob_in_Sidecar_mode_with_auth_token": Difference(
        'rayclusters.ray.io \\"counter-auth-',
        "A job that has ended frees its cluster, without waiting for workers that it no longer needs to become ready.",
        is_race=True,
    ),
    "e2erayservice/TestUpdateServeConfigAndRayClusterSpecWithUpgradeDisabled": Difference(
        "rayservice_in_place_update_test.go:249:",
        "The cluster's annotations record its Serve config, so an operator that restarts does not send it again.",
    ),
    "e2erayservice/TestRayServiceRayClusterDeletionDelaySeconds": Difference(
        "support.go:193:",
        "The old cluster outlasts a short delay, until the new release has passed and no request is open on it.",
    ),
    "e2erayservice/TestRayServiceInitializingTimeoutTerminalFailure": Difference(
        "rayservice_initializing_timeout_test.go:122:",
        "The spec stays as it was applied. KubeRay rewrites it with its finalizer, which raises the generation.",
    ),
}

CANNOT_RUN = {
    "e2erayjob/TestRayJobSidecarMode/RayJob_Sidecar_Mode_should_restart_submitter_container_on_non-zero_exit": (
        "It needs Kubernetes 1.35, and reads the feature gates of KubeRay's own Deployment."
    ),
}
