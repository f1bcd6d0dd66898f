"""Rules for a `headService` or a `serveService`."""

from rayledger_core.kube import nested
from rayledger_core.ray.validation.problems import Problem, Problems


def check(service: object, path: str) -> Problems:
    # Every node would send that address's traffic to these pods, even if the address is another tenant's head.
    if nested.at(service, "spec", "externalIPs"):
        advice = "use type LoadBalancer, or create such a Service yourself"
        yield Problem(f"{path}.spec.externalIPs", f"could take other namespaces' traffic; {advice}", "unsupported")
