"""cert-manager's objects and pods with TLS, for the tests of planners and rules."""

from datetime import timedelta

from rayledger_core.builders import tls
from rayledger_core.kube.timestamps import format_time
from rayledger_proto.policy import Policy

WAIT = "wait-for-tls-ip-san"
TLS = {"spec/tlsOptions": {"enabled": True}}
LIFETIME = timedelta(days=90)


def says(type, holds, reason="", message="", generation=1):
    return {"type": type, "status": str(holds), "reason": reason, "message": message, "observedGeneration": generation}


def issued(at, generation=1):
    dates = {"notBefore": at, "notAfter": at + LIFETIME, "renewalTime": at + LIFETIME - timedelta(days=15)}
    ready = says("Ready", True, "Ready", generation=generation)
    return {"conditions": [ready], "revision": 1} | {name: format_time(each) for name, each in dates.items()}


def chain(cluster, at, head=(), worker=()):
    """The two Issuers, and the Certificates of the CA, the head and the workers, all ready since that time."""
    roles = {"ca": (), "head": head, "worker": worker}
    certificates = (tls.certificate(cluster, Policy(), role=role, addresses=ips) for role, ips in roles.items())
    return [
        *(each | {"status": {"conditions": [says("Ready", True)]}} for each in tls.issuers(cluster)),
        *(each | {"status": issued(at)} for each in certificates),
    ]


def with_init(waiting_since=None, name=WAIT):
    """The changes that give a pod that init container, which has ended unless it is `waiting_since` a time."""
    changes = {"spec/initContainers": [{"name": name}]}
    if waiting_since is None:
        return changes
    running = {"name": name, "state": {"running": {"startedAt": waiting_since}}}
    status = {"phase": "Pending", "conditions": [], "containerStatuses": [], "initContainerStatuses": [running]}
    return changes | {f"status/{key}": value for key, value in status.items()}
