"""Manifests and statuses for incremental upgrades."""

OPTIONS = "spec/upgradeStrategy/clusterUpgradeOptions"


def incremental(**options):
    """The changes that give a RayService that strategy."""
    usual = {"gatewayClassName": "traefik", "stepSizePercent": 25, "maxSurgePercent": 50, "intervalSeconds": 10}
    strategy = {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": usual | options}
    return {
        "spec/upgradeStrategy": strategy,
        "spec/rayClusterConfig/enableInTreeAutoscaling": True,
        "spec/rayClusterConfig/autoscalerOptions/version": "v2",
    }


def backends(**weights):
    """The parameter of the route's recipe. In a name, `_` stands for `-`."""
    return [{"cluster": name.replace("_", "-"), "port": 8000, "weight": weight} for name, weight in weights.items()]


def answer(generation=1, *types, **refusals):
    """Conditions of these types that hold, apart from those given with a reason."""
    return [
        {"type": type, "status": str(type not in refusals), "reason": refusals.get(type, type)}
        | {"observedGeneration": generation}
        for type in types
    ]


def gateway_status(generation=1, **refusals):
    return {"conditions": answer(generation, "Accepted", "Programmed", **refusals)}


def route_status(parent, generation=1, **refusals):
    return {
        "parents": [{"parentRef": parent, "conditions": answer(generation, "Accepted", "ResolvedRefs", **refusals)}]
    }
