"""The view as metrics. The `kuberay_*` gauges have KubeRay's names and labels, so that its dashboards keep working.

KubeRay sets the two durations once, and loses them when it restarts. Here they are read from the status.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import Metric

from rayledger_core.ray import labels, specs
from rayledger_core.state import KubeObject, View
from rayledger_core.state.objects import parse_time
from rayledger_proto.incidents import Incident
from rayledger_runtime.metrics import gauge

PROVISIONED = "RayClusterProvisioned"


def open_incidents(view: View) -> list[Incident]:
    return [incident for filed in view.history.incidents.values() for incident in filed.values()]


def view_metrics(view: View) -> Iterator[Metric]:
    incidents = Counter((each.owner.namespace, each.kind, each.severity) for each in open_incidents(view))
    yield gauge("rayledger_incidents_open", "Open incidents.", "namespace kind severity", incidents)
    yield gauge("rayledger_objects", "Objects in the view.", "kind", Counter(obj.ref.kind for obj in view.objects))
    yield from _clusters(view.objects.of_kind("RayCluster"))
    yield from _services(view.objects.of_kind("RayService"))
    yield from _jobs(view.objects.of_kind("RayJob"))


def _family(
    name: str, meaning: str, more: str, rows: Iterable[tuple[KubeObject, tuple[str, ...], float | None]]
) -> Metric:
    samples = {(obj.name, obj.ref.namespace, obj.uid, *rest): value for obj, rest, value in rows if value is not None}
    return gauge(f"kuberay_{name}", meaning, f"name namespace uid {more}", samples)


def _condition(name: str, type: str, objects: list[KubeObject]) -> Metric:
    rows = ((obj, (str(obj.holds(type)).lower(),), 1) for obj in objects)
    return _family(name, f"Always 1; the label says whether the condition {type} holds.", "condition", rows)


def _clusters(clusters: list[KubeObject]) -> Iterator[Metric]:
    owners = ((each, (each.labels.get(labels.ORIGIN_KIND) or "None",), 1) for each in clusters)
    durations = ((each, (), _time_to_provision(each)) for each in clusters)
    yield _family("cluster_info", "One for each RayCluster.", "owner_kind", owners)
    yield _condition("cluster_condition_provisioned", PROVISIONED, clusters)
    yield _family("cluster_provisioned_duration_seconds", "From creation until every pod was ready.", "", durations)


def _services(services: list[KubeObject]) -> Iterator[Metric]:
    yield _family("service_info", "One for each RayService.", "", ((each, (), 1) for each in services))
    yield _condition("service_condition_ready", "Ready", services)
    yield _condition("service_condition_upgrade_in_progress", "UpgradeInProgress", services)


def _jobs(jobs: list[KubeObject]) -> Iterator[Metric]:
    states = ((each, (_state(each),), 1) for each in jobs)
    ended = (each for each in jobs if _state(each) in ("Complete", "Failed", "Retrying"))
    durations = ((each, (_state(each), str(_retries(each))), _time_to_run(each)) for each in ended)
    yield _family("job_info", "One for each RayJob.", "", ((each, (), 1) for each in jobs))
    yield _family("job_deployment_status", "Always 1; the label is its state.", "deployment_status", states)
    yield _family(
        "job_execution_duration_seconds", "From start to end.", "job_deployment_status retry_count", durations
    )


def _time_to_provision(cluster: KubeObject) -> float | None:
    time = parse_time(cluster.condition(PROVISIONED).get("lastTransitionTime"))
    return (time - cluster.created).total_seconds() if time and cluster.holds(PROVISIONED) else None


def _time_to_run(job: KubeObject) -> float | None:
    start, end = parse_time(job.status.get("startTime")), parse_time(job.status.get("endTime"))
    return (end - start).total_seconds() if start and end else None


def _state(job: KubeObject) -> str:
    return specs.string(job.status, "jobDeploymentStatus")


def _retries(job: KubeObject) -> int:
    """The failures before this attempt."""
    return max(0, (specs.integer(job.status, "failed") or 0) - (_state(job) != "Complete"))
