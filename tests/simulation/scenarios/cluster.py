"""A RayCluster that is scaled, reshaped and suspended."""

from tests.simulation.manifests import group, ray_cluster
from tests.simulation.model.api_server import label, name_of
from tests.simulation.scenarios.scenario import REDIS, Scenario

ROLLING = {"rayledger.io/rolling-update": "1"}


class ClusterScenario(Scenario):
    kind, squats = "RayCluster", "ray-head-svc"

    def first_manifest(self):
        options = self.random.choice(({}, {}, REDIS, {"upgradeStrategy": {"type": "Recreate"}}))
        manifest = ray_cluster(*self._groups(), version=self.version, **options)
        if not options and self.random.random() < 0.4:
            manifest["metadata"]["annotations"] = ROLLING
        return manifest

    def _groups(self):
        small = group("small", self.random.randrange(3), self.random.choice(("2.61.0", "2.61.0", "2.41.0")))
        others = self.random.choice(([], [], [], [group("pair", 1, numOfHosts=2)], [group("idle", suspend=True)]))
        return [small, *others]

    def valid_edit(self):
        match self.random.randrange(6):
            case 0:
                return {"suspend": not self.manifest["spec"].get("suspend")}
            case 1:
                return {"headGroupSpec": {"rayStartParams": {"num-cpus": self.random.choice("123")}}}
            case 2:
                doomed = [name_of(pod) for pod in self.ours("Pod") if label(pod, "group") == "small"][:1]
                return {"workerGroupSpecs": [group("small", 1, scaleStrategy={"workersToDelete": doomed})]}
        return {"workerGroupSpecs": self._groups()}

    def invalid_edit(self):
        return self.random.choice(
            (
                {"headGroupSpec": {"template": {"spec": {"containers": []}}}},
                {"workerGroupSpecs": [group(minReplicas=9)]},
                {"workerGroupSpecs": [group(), group()]},
                {"workerGroupSpecs": "none"},
            )
        )

    def lacks(self, cluster):
        spec = cluster["spec"]
        yield from self.cluster_lacks(cluster, spec)
        if "upgradeStrategy" in spec or "annotations" in self.manifest["metadata"]:
            images = {
                each["groupName"]: each["template"]["spec"]["containers"][0]["image"]
                for each in spec["workerGroupSpecs"]
            }
            for pod in self.api.children(cluster, "Pod"):
                image = pod["spec"]["containers"][0]["image"]
                if images.get(label(pod, "group"), image) != image:
                    yield f"{name_of(pod)} runs an earlier template"
