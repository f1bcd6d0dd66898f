"""The NetworkPolicies of a cluster: one for its head, and one for each worker group."""

from rayledger_core.builders import metadata
from rayledger_core.builders.command import METRICS_PORT
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names, network_policy
from rayledger_core.ray.model import GroupSpec, RayManifest
from rayledger_core.ray.model.cluster import SERVE_PORT
from rayledger_core.ray.network_policy import DIRECTIONS, PEERS, NetworkPolicySpec
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


def network_policies(cluster: Json, policy: Policy) -> list[Json]:
    spec = RayManifest(cluster).cluster_spec
    if (asked := NetworkPolicySpec.of(spec)) is None:
        return []
    return [_of_group(cluster, policy, asked, *each) for each in network_policy.groups_of(spec).items()]


def _of_group(cluster: Json, policy: Policy, asked: NetworkPolicySpec, group: str, group_spec: GroupSpec) -> Json:
    name, head = names.of(cluster), group == labels.HEAD_GROUP
    role = {labels.NODE_TYPE: labels.HEAD} if head else {labels.NODE_TYPE: labels.WORKER, labels.GROUP: group}
    spec: Json = {"podSelector": {"matchLabels": {labels.CLUSTER: name, **role}}, "policyTypes": []}
    for direction in filter(asked.denies, DIRECTIONS):
        own_pods = {PEERS[direction]: [{"podSelector": {"matchLabels": {labels.CLUSTER: name}}}]}
        rules = [own_pods, *asked.rules(group, direction)]
        if direction == "ingress":
            rules[1:1] = _submitter_rule(cluster) if head else []
            rules += _rule(policy.prober_peers, probed_ports(RayManifest(cluster), group_spec, head=head))
        spec["policyTypes"].append(direction.capitalize())
        spec[direction] = [_as_stored(rule) for rule in nested.copied(rules)]
    own_labels = metadata.cluster_labels(cluster) | {labels.GROUP: group}
    return metadata.child(cluster, "NetworkPolicy", network_policy.name(name, group), own_labels) | {"spec": spec}


def probed_ports(cluster: RayManifest, group_spec: GroupSpec, *, head: bool) -> list[int]:
    """All that the prober dials on a group's pods. It reads logs and the agents' state through the dashboard."""
    ports = [network_policy.dashboard_port(cluster.cluster_spec)] if head else []
    if cluster.creator_kind == "RayService":
        ports += [group_spec.named_port("serve", SERVE_PORT)] if head else []
        ports.append(group_spec.port_param("metrics-export-port", METRICS_PORT))
    return ports


def _submitter_rule(cluster: Json) -> list[Json]:
    """Only in K8sJobMode does the job that owns a cluster have a pod outside it."""
    if nested.string(cluster, "metadata", "labels", labels.SUBMISSION_MODE) != "K8sJobMode":
        return []
    peers = [
        {"podSelector": {"matchLabels": {labels.ORIGIN_NAME: owner["name"], labels.ORIGIN_KIND: "RayJob"}}}
        for owner in nested.sequence(cluster, "metadata", "ownerReferences")
        if owner.get("kind") == "RayJob" and owner.get("controller") and owner["apiVersion"].startswith("ray.io/")
    ]
    return _rule(peers, [network_policy.dashboard_port(RayManifest(cluster).cluster_spec)])


def _rule(peers: list[Json], ports: list[int]) -> list[Json]:
    """None if either list is empty, which Kubernetes would read as "any"."""
    return [{"from": peers, "ports": [{"port": port} for port in ports]}] if peers and ports else []


def _as_stored(rule: Json) -> Json:
    """With the API server's default and without what it drops, since a policy is compared exactly."""
    stored: Json = _without_empty(rule)
    for port in stored.get("ports", ()):
        port["protocol"] = port.get("protocol") or "TCP"
    return stored


def _without_empty(value: Json) -> Json:
    """An empty selector stays: it selects everything, where none selects the policy's own namespace."""
    kept: Json = {}
    for key, item in value.items():
        if isinstance(item, dict):
            item = item if key == "matchLabels" else _without_empty(item)
        elif isinstance(item, list):
            item = [_without_empty(each) if isinstance(each, dict) else each for each in item]
        if item not in ([], {}) or key.endswith("Selector"):
            kept[key] = item
    return kept
