"""Head and worker pods: the user's template, with what Ray needs added to it."""

from rayledger_core.builders import (
    auth,
    autoscaler,
    collector,
    command,
    containers,
    gcs_volume,
    metadata,
    probes,
    redis,
    termination,
    tls,
    wait_gcs,
)
from rayledger_core.kube import nested, quantities
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, GroupSpec, RayManifest
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


def head_pod(cluster: Json, policy: Policy, *, name: str) -> Json:
    pod = base_head_pod(cluster, policy, name=name)
    pod_spec = pod["spec"]
    auth.configure(cluster, pod_spec, pod_spec["containers"][0])
    if ClusterSpec.at(cluster, "spec").autoscaling:
        autoscaler.add_sidecar(cluster, pod_spec, policy)
    collector.add_sidecar(cluster, ClusterSpec.at(cluster, "spec").head, pod_spec, policy, head=True)
    tls.configure(cluster, pod_spec, policy, role=labels.HEAD)
    pod_spec["containers"] += nested.copied(policy.pod_defaults.head_sidecars)
    return pod


def base_head_pod(cluster: Json, policy: Policy, *, name: str) -> Json:
    """The head without its token, certificate or added sidecars, which depend on other objects."""
    manifest, spec = RayManifest(cluster), ClusterSpec.at(cluster, "spec")
    group_spec = spec.head
    identity = metadata.head_selector(cluster, policy) | {labels.GROUP: labels.HEAD_GROUP}
    pod = _from_template(cluster, group_spec, policy, name, identity)
    ray, annotations = pod["spec"]["containers"][0], pod["metadata"]["annotations"]
    _configure_ray(cluster, group_spec, pod, policy, command.head_command(spec), gcs_host="127.0.0.1")
    tags = f"kuberay_version={labels.OUR_VERSION};kuberay_crd={manifest.creator_kind}"
    containers.force_env(ray, containers.variables(RAY_USAGE_STATS_EXTRA_TAGS=tags))
    annotations[labels.KUBERAY_VERSION] = labels.OUR_VERSION
    annotations[labels.FT_ENABLED] = str(manifest.fault_tolerant).lower()
    if spec.gcs_volume is not None:
        gcs_volume.configure_head(cluster, spec.gcs_volume, pod["spec"], ray)
    elif manifest.uses_redis:
        annotations[labels.STORAGE_NAMESPACE] = redis.storage_namespace(cluster)
        redis.configure_head(cluster, ray)
    return pod


def worker_pod(
    cluster: Json,
    policy: Policy,
    *,
    name: str,
    group: str,
    replica_index: int,
    replica_name: str | None = None,
    host_index: int | None = None,
) -> Json:
    """A pod of the group that `group` names. Only multi-host groups have a replica name and a host index."""
    manifest, spec = RayManifest(cluster), ClusterSpec.at(cluster, "spec")
    group_spec = spec.groups_by_name[group]
    place = {labels.REPLICA_INDEX: replica_index, labels.REPLICA_NAME: replica_name, labels.HOST_INDEX: host_index}
    identity = {labels.NODE_TYPE: labels.WORKER, labels.GROUP: group}
    identity |= {key: str(value) for key, value in place.items() if value is not None}
    pod = _from_template(cluster, group_spec, policy, name, identity)
    pod_spec, ray = pod["spec"], pod["spec"]["containers"][0]
    host, port = names.head_host(cluster, policy.cluster_domain), spec.gcs_port
    auth.configure(cluster, pod_spec, ray)
    # A template copied from a running pod has this init container already.
    if policy.inject_init_container and all(c["name"] != wait_gcs.NAME for c in pod_spec.get("initContainers", [])):
        pod_spec.setdefault("initContainers", []).append(wait_gcs.container(ray, host, port, policy))
    containers.force_env(ray, containers.head_variables(cluster, policy))
    _configure_ray(
        cluster, group_spec, pod, policy, command.worker_command(group_spec, f"{host}:{port}"), gcs_host=host
    )
    if manifest.fault_tolerant:
        containers.default_env(ray, containers.variables(RAY_gcs_rpc_server_reconnect_timeout_s="600"))
    collector.add_sidecar(cluster, group_spec, pod_spec, policy, head=False)
    tls.configure(cluster, pod_spec, policy, role=labels.WORKER)
    pod_spec["containers"] += nested.copied(policy.pod_defaults.worker_sidecars)
    return pod


def _from_template(cluster: Json, group_spec: GroupSpec, policy: Policy, name: str, identity: dict[str, str]) -> Json:
    template = nested.copied(group_spec["template"])
    pod = metadata.child(cluster, "Pod", name, _labels(cluster, group_spec, policy, identity))
    annotations = policy.pod_defaults.annotations | nested.strings(template, "metadata", "annotations")
    if RayManifest(cluster).overwrites_command:
        annotations[labels.OVERWRITE_COMMAND] = "true"
    pod["metadata"]["annotations"] = annotations
    if finalizers := nested.sequence(template, "metadata", "finalizers"):
        pod["metadata"]["finalizers"] = finalizers
    pod["spec"] = template["spec"]
    if ClusterSpec.at(cluster, "spec").autoscaler_version == "v2":
        # Autoscaler v2 assumes that a pod holds one Ray node for its whole life.
        pod["spec"]["restartPolicy"] = "Never"
    containers.default_env(pod["spec"]["containers"][0], nested.copied(policy.pod_defaults.env))
    return pod


def _labels(cluster: Json, group_spec: GroupSpec, policy: Policy, identity: dict[str, str]) -> dict[str, str]:
    name, role = names.of(cluster), identity[labels.NODE_TYPE]
    found = labels.APP | {labels.IDENTIFIER: names.identifier(name, role)} | metadata.user_labels(group_spec, policy)
    if RayManifest(cluster).creator_kind == "RayService":
        # The head joins the serve Service later, once its proxy is seen to answer.
        found[labels.SERVE] = "false" if role == labels.HEAD else "true"
    return found | identity | {labels.CLUSTER: name, labels.IS_RAY_NODE: "yes"}


def _configure_ray(
    cluster: Json, group_spec: GroupSpec, pod: Json, policy: Policy, start: str, *, gcs_host: str
) -> None:
    """Adds what heads and workers share: the command, variables, shared memory, metrics port, grace and probes."""
    pod_spec, ray = pod["spec"], pod["spec"]["containers"][0]
    spec = ClusterSpec.at(cluster, "spec")
    serving = RayManifest(cluster).creator_kind == "RayService"
    head = pod["metadata"]["labels"][labels.NODE_TYPE] == labels.HEAD
    overwritten = pod["metadata"]["annotations"].get(labels.OVERWRITE_COMMAND, "").lower() == "true"
    if overwritten or not command.install(ray, start, policy):
        termination.add_stop_hook(ray)
    for init in pod_spec.get("initContainers", []):
        containers.force_env(init, containers.head_variables(cluster, policy))
    _add_env(ray, start, gcs_host, spec.gcs_port, serving=serving)
    _add_shared_memory(pod_spec, ray, group_spec)
    _add_metrics_port(ray, group_spec)
    termination.fit_grace_period(pod_spec, ray, head=head)
    if policy.inject_probes:
        probes.add(ray, spec, group_spec, head=head, serving=serving)


def _add_env(ray: Json, start: str, gcs_host: str, gcs_port: str, *, serving: bool) -> None:
    identity = [
        containers.label_variable("RAY_CLUSTER_NAME", labels.CLUSTER),
        containers.field_variable("RAY_CLUSTER_NAMESPACE", "metadata.namespace"),
        containers.field_variable("RAY_CLOUD_INSTANCE_ID", "metadata.name"),
        containers.label_variable("RAY_NODE_TYPE_NAME", labels.GROUP),
    ]
    containers.force_env(ray, identity + containers.variables(KUBERAY_GEN_RAY_START_CMD=start))
    defaults = containers.variables(
        RAY_PORT=gcs_port,
        RAY_ADDRESS=f"{gcs_host}:{gcs_port}",
        # Despite its name, Ray also reads this when it chooses its autoscaler.
        RAY_USAGE_STATS_KUBERAY_IN_USE="1",
        RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE="1",
    )
    if serving:
        # Requests should fail over quickly while the head is away.
        defaults += containers.variables(
            RAY_timeout_ms_task_wait_for_death_info="0",
            RAY_gcs_server_request_timeout_seconds="5",
            RAY_SERVE_KV_TIMEOUT_S="5",
        )
    containers.default_env(ray, defaults)


def _add_shared_memory(pod_spec: Json, ray: Json, group_spec: GroupSpec) -> None:
    """Ray's object store lives in /dev/shm, of which a container gets only 64 MB."""
    if "plasma-directory" in group_spec.start_params:
        return
    source = {"medium": "Memory"}
    sizes = (nested.at(ray, "resources", kind, "memory") for kind in ("limits", "requests"))
    if size := next(filter(quantities.parse, sizes), None):
        source["sizeLimit"] = quantities.total([(size, 1)])
    containers.mount(pod_spec, ray, {"name": "shared-mem", "emptyDir": source}, "/dev/shm")


def _add_metrics_port(ray: Json, group_spec: GroupSpec) -> None:
    ports = ray.setdefault("ports", [])
    if all(port.get("name") != "metrics" for port in ports):
        number = group_spec.port_param("metrics-export-port", command.METRICS_PORT)
        ports.append({"name": "metrics", "containerPort": number})
