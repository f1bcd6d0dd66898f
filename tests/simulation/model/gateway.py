"""A stand-in for a Gateway controller. Like Traefik, it reports on a route before its proxy has the new weights."""

from rayledger_core.kube.timestamps import format_time
from tests.simulation.model.api_server import name_of

REPORTS_WITHIN = 2
APPLIES_WITHIN = 2
"""Counted from the report."""


class GatewayController:
    def __init__(self, world):
        self.backends = {}
        """The weights that its proxy uses now, by Service. None is zero."""
        self._world, self._api, self._due, self._loads = world, world.api, False, 0
        self._applied = 0
        world.api.listeners.append(self._changed)

    def _changed(self, old, new):
        kind = (new or old)["kind"]
        matters = kind in ("Gateway", "HTTPRoute") or (kind == "Service" and self._api.all("HTTPRoute"))
        if matters and not self._due and not (old and new and old["spec"] == new["spec"]):
            self._due = True
            self._world.after(0.1, REPORTS_WITHIN, self._load)

    def _load(self):
        if seconds := self._world.remaining("slow gateway"):
            self._world.loop.call_outside(seconds + 0.01, self._load)
            return
        self._due, self._loads, backends = False, self._loads + 1, {}
        for gateway in self._api.all("Gateway"):
            self._api.edit(gateway, status={"conditions": self._conditions(gateway, Accepted=True, Programmed=True)})
        for route in self._api.all("HTTPRoute"):
            refs = [ref for rule in route["spec"]["rules"] for ref in rule["backendRefs"]]
            resolved = all(self._api.get("Service", ref["name"]) for ref in refs)
            conditions = self._conditions(route, Accepted=True, ResolvedRefs=resolved)
            gateways = set(map(name_of, self._api.all("Gateway")))
            parents = [
                {"parentRef": ref, "controllerName": "example.com/gateway", "conditions": conditions}
                for ref in route["spec"]["parentRefs"]
                if ref["name"] in gateways
            ]
            self._api.edit(route, status={"parents": parents})
            backends |= {ref["name"]: weight for ref in refs if parents and (weight := ref.get("weight", 1))}
        self._world.after(0, APPLIES_WITHIN, self._apply, self._loads, backends)

    def _apply(self, load, backends):
        if load > self._applied:
            self._applied, self.backends = load, backends

    def _conditions(self, obj, **states):
        common = {
            "observedGeneration": obj["metadata"]["generation"],
            "lastTransitionTime": format_time(self._world.loop.now()),
        }
        return [
            {"type": name, "status": str(holds), "reason": name if holds else "BackendNotFound", **common}
            for name, holds in states.items()
        ]
