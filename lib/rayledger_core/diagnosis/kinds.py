"""The kinds of incident. Each has a section in the runbook."""

KINDS = (
    *("HeadStateLost", "GcsStoreFault", "OutOfMemory", "PodEvicted", "UngracefulDisruption", "NodeLost"),
    *("PodCannotStart", "PodUnschedulable", "CreateRejected", "WorkerCannotJoin", "ProbeFault", "IdleWorkerNotReady"),
    *("ServeAppFailed", "ServeAppsMissing", "ServeDeployLoop", "ServeRegressed", "ServiceMisrouted"),
    *("AutoscalerStalled", "InfeasibleDemand", "ReplicasFight", "DashboardUnreachable"),
    *("InvalidSpec", "SpecNotApplied", "UpgradeStalled", "UpgradeCrossTalk", "VersionSkew", "CleanupStuck"),
    *("JobFailed", "SubmitterMisread", "EntrypointMangled"),
    *("OperatorDegraded", "SecondOperator", "NamespaceLost", "DiagnosisFailed"),
)
SEVERITIES: dict[str, tuple[str, ...]] = {
    "IdleWorkerNotReady": ("info",),
    "JobFailed": ("info", "warning"),
    "SubmitterMisread": ("warning",),
    "EntrypointMangled": ("warning",),
    "SecondOperator": ("critical",),
}
"""Of the kinds that cannot have every severity."""
