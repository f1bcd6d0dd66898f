"""A RayService whose apps change and whose cluster is upgraded."""

import json

from rayledger_core.kube import nested
from tests.simulation.manifests import group, ray_service, serve_config, template
from tests.simulation.model.api_server import holds, name_of, uid_of
from tests.simulation.scenarios.scenario import REDIS, Scenario, unsettled

GOOD_APPS = (("a",), ("a", "b"), ("b",))


class ServiceScenario(Scenario):
    kind, squats = "RayService", "ray-serve-svc"

    def first_manifest(self):
        groups, options = self.random.choice(([], [], [group()])), self.random.choice(({}, {}, {}, REDIS))
        apps = self.random.choice((*GOOD_APPS, *GOOD_APPS, ("slow",)))
        return ray_service(*groups, apps=apps, version=self.version, **options)

    def valid_edit(self):
        match self.random.randrange(12):
            case 0:
                return {"suspend": not self.manifest["spec"].get("suspend")}
            case 1:
                return {"rayClusterConfig": {"workerGroupSpecs": [group(replicas=self.random.randrange(2))]}}
            case 2:
                return {"rayClusterConfig": {"headGroupSpec": {"template": template("missing")}}}
            case 3 | 4 | 5 | 6:
                head = {"rayStartParams": {"num-cpus": self.random.choice("12")}, "template": template(self.version)}
                return {"rayClusterConfig": {"headGroupSpec": head}}
        apps = self.random.choice((*GOOD_APPS, *GOOD_APPS, ("slow",), ("a", "broken"), ("refused",)))
        return {"serveConfigV2": serve_config(*apps)}

    def invalid_edit(self):
        return self.random.choice(
            (
                {"serveConfigV2": "["},
                {"serveConfigV2": serve_config("a", "a")},
                {"rayClusterConfig": {"headGroupSpec": 1}},
                {"rayClusterConfig": {"workerGroupSpecs": [group(minReplicas=9)]}},
            )
        )

    def last_edit(self):
        patch = {"suspend": None, "rayClusterConfig": {"headGroupSpec": {"template": template(self.version)}}}
        bad = any(name in self.manifest["spec"]["serveConfigV2"] for name in ("broken", "refused"))
        return patch | ({"serveConfigV2": serve_config(*self.random.choice(GOOD_APPS))} if bad else {})

    def lacks(self, service):
        if len(clusters := self.ours("RayCluster")) != 1:
            yield f"it has {len(clusters)} clusters"
            return
        [cluster], spec = clusters, service["spec"]
        if cluster["spec"] != spec["rayClusterConfig"]:
            yield f"{name_of(cluster)} has another spec"
        yield from self.cluster_lacks(cluster, cluster["spec"])
        for head in self.world.invariants.heads_of(uid_of(cluster)):
            ray = self.world.kubelet.ray_in(head)
            running = [app.config for app in ray.apps.values() if app.status() == "RUNNING"] if ray else []
            if running != json.loads(spec["serveConfigV2"])["applications"]:
                yield f"Ray runs {[app['name'] for app in running]}"
        for name in ("ray-serve-svc", "ray-head-svc"):
            yield from self.service_lacks(name, cluster)
        if nested.at(service, "status", "activeServiceStatus", "rayClusterName") != name_of(cluster):
            yield "its status names another cluster"
        healthy = self.api.pruned or (holds(service, "Ready") and holds(service, "AppsRunning"))
        if not (healthy and nested.at(service, "status", "numServeEndpoints")):
            yield "its status does not say that it serves"
        yield from unsettled(service)
