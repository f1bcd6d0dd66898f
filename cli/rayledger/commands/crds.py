"""`rayledger crds`"""

import asyncio
from typing import Annotated

import typer

from rayledger import options
from rayledger.crds import render
from rayledger.terminal import say


def command(
    install: Annotated[
        bool, typer.Option("--install", help="Create those that the cluster lacks. None is ever changed.")
    ] = False,
    context: options.Context = None,
) -> None:
    """Print the CRDs, for `kubectl apply -f -`. A cluster that has KubeRay's does not need them."""
    if not install:
        print(render(), end="")
        return
    # The Kubernetes client is slow to load.
    from rayledger.crds.installing import install_missing

    for name, created in asyncio.run(install_missing(context)).items():
        say(f"{name}: {'created' if created else 'exists, and is left as it is'}")
