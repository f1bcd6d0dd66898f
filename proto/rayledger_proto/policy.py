"""The settings that decisions depend on. Every decision records them, so that replay needs no configuration."""

from typing import Literal

from pydantic import Field

from rayledger_proto.base import Json, Model, Ref, Time

Mode = Literal["observe", "manage"]
BatchScheduler = Literal["none", "volcano", "yunikorn", "kai-scheduler", "scheduler-plugins", "kubernetes-was"]
UnmanagedReason = Literal["deleted", "forbidden", "taken", "unreachable"]


class PodDefaults(Model):
    """Added to every Ray pod. A manifest's own values take precedence."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    env: list[Json] = []
    head_sidecars: list[Json] = []
    worker_sidecars: list[Json] = []


class Rival(Model):
    """A conflict with KubeRay: its first write in a namespace that `manage` had taken over."""

    owner: Ref
    """A Ray object in that namespace: the one that `written` belongs to, if any."""
    written: Ref
    """What KubeRay wrote, which may be its Lease."""
    at: Time


class Unmanaged(Model):
    """A namespace that `manage` was given, but whose Lease it does not hold."""

    namespace: str
    reason: UnmanagedReason
    """`deleted`: the namespace does not exist. `taken`: another operator holds the Lease."""
    message: str
    """The API server's refusal, or who holds the Lease."""
    at: Time


class Policy(Model):
    mode: Mode = "observe"
    capture_logs: bool = False
    read_tokens: bool = False
    cluster_domain: str = "cluster.local"
    inject_init_container: bool = True
    inject_probes: bool = True
    login_shell: bool = False
    head_cluster_ip_service: bool = False
    ingress_on_openshift: bool = False
    deterministic_head_pod_name: bool = False
    random_pod_delete: bool = False
    """Whether surplus workers of an autoscaled cluster are removed without waiting for Ray to name them."""
    redis_cleanup: bool = True
    zero_downtime: bool = True
    delete_finished_jobs: bool = False
    batch_scheduler: BatchScheduler = "none"
    max_deletes_per_minute: int = Field(default=600, ge=0)
    """For the whole installation. 0 means no limit."""
    pod_defaults: PodDefaults = PodDefaults()
    prober_peers: list[Json] = []
    """Where the prober's calls come from, as NetworkPolicy peers. Empty if that is not known."""
    rivals: tuple[Rival, ...] = ()
    """Conflicts with KubeRay, in whose namespaces nothing is planned. Not a setting: each one begins a new term."""
    unmanaged: tuple[Unmanaged, ...] = ()
    """Nothing is planned in these namespaces either. A new term begins whenever a Lease is lost or taken."""

    @property
    def excluded_namespaces(self) -> frozenset[str]:
        """Where nothing is planned."""
        return frozenset([each.owner.namespace for each in self.rivals] + [each.namespace for each in self.unmanaged])
