"""`rayledger crds`"""

from rayledger.crds import render


def command() -> None:
    """Print the CRDs, for `kubectl apply -f -`. A cluster that has KubeRay's does not need them."""
    print(render(), end="")
