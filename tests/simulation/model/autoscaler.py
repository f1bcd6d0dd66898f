"""A stand-in for Ray's autoscaler, for clusters with one group. Each worker has one GPU."""

from tests.simulation.model.api_server import label, leaving, name_of, uid_of

ROUND_SECONDS = 5


class Autoscaler:
    def __init__(self, world):
        self._world, self._api, self._idle_since = world, world.api, {}
        self._round()

    def _round(self):
        for proxy in self._world.kubelet.proxies():
            cluster = self._api.get("RayCluster", proxy.ray.cluster)
            if cluster and cluster["spec"].get("enableInTreeAutoscaling") and not leaving(cluster):
                self._scale(cluster, proxy.ray)
        self._world.loop.call_outside(ROUND_SECONDS, self._round)

    def _scale(self, cluster, ray):
        [group], now = cluster["spec"]["workerGroupSpecs"], ray.now
        pods = [pod for pod in self._api.children(cluster, "Pod") if label(pod, "node-type") == "worker"]
        # It waits until the operator has deleted those that it named.
        if set(group.get("scaleStrategy", {}).get("workersToDelete", ())) & set(map(name_of, pods)):
            return
        busy, idle = ray.busy_workers, []
        for pod in ray.workers:
            if uid_of(pod) in busy:
                self._idle_since.pop(uid_of(pod), None)
            elif now - self._idle_since.setdefault(uid_of(pod), now) >= _idle_timeout(cluster):
                idle.append(name_of(pod))
        waiting = sum(each.worker is None for app in ray.apps.values() if app.needs_gpu for each in app.replicas)
        needed = min(group["maxReplicas"], max(group.get("minReplicas", 0), len(busy) + waiting))
        replicas = max(group.get("replicas", 0), needed)
        idle = idle[: replicas - needed]
        scaled = group | {"replicas": replicas - len(idle), "scaleStrategy": {"workersToDelete": idle}}
        if (
            idle
            or scaled["replicas"] != group.get("replicas", 0)
            or group.get("scaleStrategy", {}).get("workersToDelete")
        ):
            self._api.edit(cluster, spec={"workerGroupSpecs": [scaled]})


def _idle_timeout(cluster):
    return cluster["spec"].get("autoscalerOptions", {}).get("idleTimeoutSeconds", 60)
