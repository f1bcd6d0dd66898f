"""A RayService's spec and status."""

from rayledger_core.kube.nested import TypedJson, boolean, field, integer, optional_integer, string, timestamp
from rayledger_core.ray.model.common import RaySpec, RayStatus

DELETION_DELAY_SECONDS = 60
INCREMENTAL = "NewClusterWithIncrementalUpgrade"


class UpgradeOptions(TypedJson):
    """Where the route attaches is read by `ray.attachment`, since an annotation can say that too."""

    max_surge_percent = field(integer, "maxSurgePercent", default=100)
    step_size_percent = field(integer, "stepSizePercent")
    interval_seconds = field(integer, "intervalSeconds")
    gateway_class_name = field(string, "gatewayClassName")


class ServiceSpec(RaySpec):
    upgrade_options = field(UpgradeOptions.at, "upgradeStrategy", "clusterUpgradeOptions")
    exclude_head = field(boolean, "excludeHeadPodFromServeSvc")
    deletion_delay_seconds = field(integer, "rayClusterDeletionDelaySeconds", default=DELETION_DELAY_SECONDS)

    @property
    def incremental(self) -> bool:
        return self.upgrade_strategy == INCREMENTAL


class ReportedDeployment(TypedJson):
    status = field(string, "status")
    message = field(string, "message")


class ReportedApp(TypedJson):
    status = field(string, "status")
    message = field(string, "message")
    deployments = field(ReportedDeployment.map_at, "serveDeploymentStatuses")


class ReportedCluster(TypedJson):
    """What the operator last wrote about one of the service's clusters."""

    cluster_name = field(string, "rayClusterName")
    apps = field(ReportedApp.map_at, "applicationStatuses")
    target_capacity = field(optional_integer, "targetCapacity")
    traffic_routed_percent = field(optional_integer, "trafficRoutedPercent")
    last_traffic_migrated_time = field(timestamp, "lastTrafficMigratedTime")


class ServiceStatus(RayStatus):
    """It trails the switch of traffic. To know which cluster is active now, ask `state.rollout.Rollout`."""

    service_status = field(string, "serviceStatus")
    reported_active = field(ReportedCluster.at, "activeServiceStatus")
    reported_pending = field(ReportedCluster.at, "pendingServiceStatus")
    """KubeRay names the new cluster here a moment before it creates it."""

    def report_on(self, cluster_name: str) -> ReportedCluster:
        """Empty if the status does not mention that cluster."""
        reports = (self.reported_active, self.reported_pending)
        return next((each for each in reports if each.cluster_name == cluster_name), ReportedCluster())
