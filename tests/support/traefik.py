"""A real Traefik as the controller and proxy of the Gateways in some namespaces."""

import os
import re
from pathlib import Path

from tests.support import http, node
from tests.support.process import Process
from tests.support.programs import CHECKOUT, unavailable

CRDS = Path(os.environ.get("GATEWAY_API_CRDS") or CHECKOUT.parent / "shared/crds/gateway-api")
GATEWAY_CLASS = "traefik"


def install_gateway_api():
    """The CRDs and the GatewayClass. Without the CRDs' files the test is skipped, or in CI fails."""
    if not CRDS.is_dir():
        unavailable("needs the Gateway API's CRDs: set GATEWAY_API_CRDS (see docs/development.md)")
    node.cluster("gateway")


class Traefik(Process):
    """It listens on ports 80 and 443 of an address of its own, which can be reached from the node only."""

    def __init__(self, folder, *namespaces):
        install_gateway_api()
        super().__init__([CHECKOUT / "dev/cluster", "gateway", *namespaces], folder / f"traefik-{namespaces[0]}.log")

    @property
    def address(self):
        found = re.search(r"Traefik serves at (\S+)", self.log())
        return found and found[1]

    @property
    def url(self):
        return f"http://{self.address}"

    def is_ready(self):
        return self.address and http.request(f"{self.url}:8099/ping", timeout=5).status == 200

    def get(self, path="/", *, host=None, timeout=10):
        return http.request(self.url + path, headers={"Host": host} if host else None, timeout=timeout)
