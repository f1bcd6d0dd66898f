"""How a Ray pod stops: SIGTERM reaches Ray, and Ray's own drain ends within the grace period."""

import math

from rayledger_core.builders import containers
from rayledger_core.kube import nested
from rayledger_proto.base import Json

DRAIN_TIMEOUT = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"
"""For how long Ray 2.61 drains its node on SIGTERM. Older releases stop at once, and ignore it."""
DEFAULT_DRAIN_SECONDS = 30
DEFAULT_GRACE_SECONDS = 30
STOPPING_SECONDS = 5
"""What Ray needs after its drain, to stop its processes."""

# Bash builtins only. It looks at this container's processes alone, even if the pod shares the node's.
# It waits only if the main process catches SIGTERM: a hook that ends with its container is reported as failed.
_SIGNAL_RAY = (
    "while read -r k v; do [[ $k == SigCgt: ]] && caught=${v: -4}; done </proc/1/status; "
    "for p in /proc/[0-9]*; do [[ $p != /proc/1 && $p/ns/mnt -ef /proc/self/ns/mnt ]] || continue; "
    "{ read -rd '' a; read -rd '' b; read -rd '' c; } <$p/cmdline && [[ ${b##*/} == ray && $c == start ]] && "
    "kill -TERM ${p##*/} && while (( 16#$caught & 16384 )) && [[ -e $p/exe ]]; do sleep 0.2; done; "
    "done 2>/dev/null; exit 0"
)


def add_stop_hook(ray: Json) -> None:
    """For a command that is the user's: a shell does not pass SIGTERM on, so the hook sends it to Ray."""
    if not nested.at(ray, "lifecycle", "preStop"):
        hook = {"exec": {"command": ["bash", "-c", _SIGNAL_RAY]}}
        ray["lifecycle"] = nested.mapping(ray, "lifecycle") | {"preStop": hook}


def fit_grace_period(pod_spec: Json, ray: Json, *, head: bool) -> None:
    """Sets whichever of the grace period and Ray's timeout the user has not.

    A head never becomes idle, so it takes its whole timeout, and its replacement may have to wait for that.
    """
    grace, asked = pod_spec.get("terminationGracePeriodSeconds"), nested.env(ray).get(DRAIN_TIMEOUT)
    if grace is None and (asked or not head):
        if (needed := _seconds(asked) + 2 * STOPPING_SECONDS) > DEFAULT_GRACE_SECONDS:
            pod_spec["terminationGracePeriodSeconds"] = needed
        return
    fitting = max(0, (DEFAULT_GRACE_SECONDS if grace is None else grace) - STOPPING_SECONDS)
    # A variable of ours would hide one from `envFrom`.
    if fitting < DEFAULT_DRAIN_SECONDS and not ray.get("envFrom"):
        containers.default_env(ray, containers.variables(**{DRAIN_TIMEOUT: str(fitting)}))


def _seconds(variable: Json | None) -> int:
    try:
        return min(math.ceil(float(nested.string(variable, "value"))), 2**31)
    except (ValueError, OverflowError):
        return DEFAULT_DRAIN_SECONDS
