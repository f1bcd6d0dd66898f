"""The view as metrics. The `kuberay_*` gauges have KubeRay's names and labels, so that its dashboards keep working.

KubeRay sets the two durations once, and loses them when it restarts. Here they are read from the status.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import Metric

from rayledger_core.ray import labels
from rayledger_core.state import KubeObject, RayCluster, RayJob, RayService, View
from rayledger_proto.incidents import Incident
from rayledger_reconciler.request_metrics import request_metrics
from rayledger_runtime.metrics import gauge

PROVISIONED = "RayClusterProvisioned"


def open_incidents(view: View) -> list[Incident]:
    return [incident for by_key in view.history.incidents.values() for incident in by_key.values()]


def view_metrics(view: View) -> Iterator[Metric]:
    incidents = Counter((each.owner.namespace, each.kind, each.severity) for each in open_incidents(view))
    yield gauge("rayledger_incidents_open", "Open incidents.", "namespace kind severity", incidents)
    yield gauge("rayledger_objects", "Objects in the view.", "kind", Counter(obj.kind for obj in view.objects))
    yield from request_metrics(view)
    yield from _clusters(view.objects.of_kind(RayCluster))
    yield from _services(view.objects.of_kind(RayService))
    yield from _jobs(view.objects.of_kind(RayJob))


def _kuberay_gauge(
    name: str, description: str, extra_labels: str, rows: Iterable[tuple[KubeObject, tuple[str, ...], float | None]]
) -> Metric:
    samples = {(obj.name, obj.namespace, obj.uid, *rest): value for obj, rest, value in rows if value is not None}
    return gauge(f"kuberay_{name}", description, f"name namespace uid {extra_labels}", samples)


def _condition(name: str, type: str, objects: Iterable[KubeObject]) -> Metric:
    rows = ((obj, (str(obj.holds(type)).lower(),), 1) for obj in objects)
    return _kuberay_gauge(name, f"Always 1; the label says whether the condition {type} holds.", "condition", rows)


def _clusters(clusters: list[RayCluster]) -> Iterator[Metric]:
    owners = ((each, (each.labels.get(labels.ORIGIN_KIND) or "None",), 1) for each in clusters)
    durations = ((each, (), _time_to_provision(each)) for each in clusters)
    yield _kuberay_gauge("cluster_info", "One for each RayCluster.", "owner_kind", owners)
    yield _condition("cluster_condition_provisioned", PROVISIONED, clusters)
    yield _kuberay_gauge(
        "cluster_provisioned_duration_seconds", "From creation until every pod was ready.", "", durations
    )


def _services(services: list[RayService]) -> Iterator[Metric]:
    yield _kuberay_gauge("service_info", "One for each RayService.", "", ((each, (), 1) for each in services))
    yield _condition("service_condition_ready", "Ready", services)
    yield _condition("service_condition_upgrade_in_progress", "UpgradeInProgress", services)


def _jobs(jobs: list[RayJob]) -> Iterator[Metric]:
    states = ((each, (each.status.deployment_status,), 1) for each in jobs)
    ended = (each for each in jobs if each.status.deployment_status in ("Complete", "Failed", "Retrying"))
    durations = ((each, (each.status.deployment_status, str(_retries(each))), _time_to_run(each)) for each in ended)
    yield _kuberay_gauge("job_info", "One for each RayJob.", "", ((each, (), 1) for each in jobs))
    yield _kuberay_gauge("job_deployment_status", "Always 1; the label is its state.", "deployment_status", states)
    yield _kuberay_gauge(
        "job_execution_duration_seconds", "From start to end.", "job_deployment_status retry_count", durations
    )


def _time_to_provision(cluster: RayCluster) -> float | None:
    time = cluster.condition(PROVISIONED).last_transition_time
    return (time - cluster.created).total_seconds() if time and cluster.holds(PROVISIONED) else None


def _time_to_run(job: RayJob) -> float | None:
    start, end = job.status.start_time, job.status.end_time
    return (end - start).total_seconds() if start and end else None


def _retries(job: RayJob) -> int:
    """The failures before this attempt."""
    return max(0, job.status.failed - (job.status.deployment_status != "Complete"))
