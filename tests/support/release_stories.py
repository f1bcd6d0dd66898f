"""The events of a RayService's releases. A stand-in for each operator writes what the real one would."""

from datetime import timedelta

import yaml

from rayledger_core.ray import labels
from rayledger_core.ray.serve_config import summarize
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.state.objects import read
from rayledger_core.state.release_failures import ABORTED, Failure
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.base import Position
from rayledger_proto.probes import HeadProbed, ServeApp, ServeState
from rayledger_proto.requests import AppRequests, RequestPeriod, RequestsProbed
from tests.support.ledger import Story, observed, ref, snapshot

SERVICE, FRONT, ROUTE = ref("RayService", "chat"), ref("Service", "chat-serve-svc"), ref("HTTPRoute", "chat-httproute")


class Releases(Story):
    """The service chat, whose first revision serves on the cluster chat-a. Nobody keeps a record until `record`."""

    def __init__(self, change="added", generation=1):
        super().__init__()
        self.generation, self.annotations, self.annotators, self.status = generation, {}, {}, {}
        self.settings = {"image": "ray:1", "import_path": "chat:v1", "replicas": 1, "strategy": "NewCluster"}
        self.manager, self.kuberay_wrote_at, self.revisions = "helm", None, Revisions(uid=SERVICE.uid)
        self._specs, self._deployed_at = {}, {}
        self.add(*snapshot("first"), self.version(change))
        self.create("chat-a").deploy("chat-a", "RUNNING").switch("chat-a")

    @property
    def spec(self):
        settings = self.settings
        template = {"spec": {"containers": [{"name": "ray", "image": settings["image"]}]}}
        group = {"groupName": "gpu", "replicas": settings["replicas"], "template": template}
        return {
            "serveConfigV2": yaml.dump({"applications": [{"name": "chat", "import_path": settings["import_path"]}]}),
            "rayClusterConfig": {"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]},
            "upgradeStrategy": {"type": settings["strategy"]},
        }

    def version(self, change="modified"):
        metadata = {"generation": self.generation, "annotations": dict(self.annotations)}
        data = observed(SERVICE, change, manager=self.manager, metadata=metadata, spec=self.spec, status=self.status)
        known = {"fingerprints": fingerprints(data.body), "serve": summarize(data.body)}
        return data.model_copy(
            update=known | {"annotators": dict(self.annotators), "kuberay_wrote_at": self.kuberay_wrote_at}
        )

    def edit(self, manager="argocd", change="modified", **settings):
        self.settings, self.manager, self.generation = self.settings | settings, manager, self.generation + 1
        return self.add(self.version(change))

    def annotate(self, key, value, manager=""):
        self.annotations = {name: it for name, it in (self.annotations | {key: value}).items() if it is not None}
        self.annotators[key] = manager if value else ""
        return self.add(self.version())

    def _cluster(self, name, change, **metadata):
        created, spec = self._specs[name]
        metadata |= {"creationTimestamp": f"{created:%Y-%m-%dT%H:%M:%SZ}"}
        data = observed(ref("RayCluster", name), change, SERVICE, metadata=metadata, spec=spec)
        return self.add(data.model_copy(update={"fingerprints": fingerprints(data.body)}))

    def create(self, name):
        self._specs[name] = self.now, self.spec["rayClusterConfig"]
        self.status = self.status | {"pendingServiceStatus": {"rayClusterName": name}}
        return self.add(self.version())._cluster(name, "added")

    def retire(self, name, at):
        return self._cluster(name, "modified", annotations={labels.RETIRE_AT: at})

    def draining(self, reason, message):
        condition = {"type": "Draining", "status": str(bool(message)), "reason": reason, "message": message}
        self.status = self.status | {"conditions": [condition]}
        return self.add(self.version())

    def delete(self, name):
        if self.status.get("pendingServiceStatus", {}).get("rayClusterName") == name:
            self.status = self.status | {"pendingServiceStatus": {}}
            self.add(self.version())
        return self._cluster(name, "deleted")

    def deploy(self, cluster, status, message=""):
        self._deployed_at[cluster] = self.now
        return self.probe(cluster, status, message)

    def probe(self, cluster, status, message=""):
        app = ServeApp(status=status, message=message, deployed_at=self._deployed_at[cluster])
        about = {"cluster": ref("RayCluster", cluster), "head": ref("Pod", f"{cluster}-head")}
        return self.add(HeadProbed(**about, restarts=0, route="direct", serve=ServeState(apps={"chat": app})))

    def switch(self, cluster):
        self.status = {"activeServiceStatus": {"rayClusterName": cluster}}
        return self.add(observed(FRONT, parent=SERVICE, spec={"selector": {labels.CLUSTER: cluster}}), self.version())

    def route(self, weights, manager=labels.KUBERAY_MANAGER):
        backends = [{"name": f"{cluster}-serve-svc", "weight": weight} for cluster, weight in weights.items()]
        return self.add(observed(ROUTE, parent=SERVICE, manager=manager, spec={"rules": [{"backendRefs": backends}]}))

    def calls(self, cluster, seconds, ok=0, failed=0):
        """The requests of the last `seconds`."""
        row = AppRequests(app="chat", statuses={"200": ok, "500": failed}, latency={"50": ok})
        period = RequestPeriod(since=self.now - timedelta(seconds=seconds), until=self.now, apps=(row,))
        return self.add(RequestsProbed(cluster=ref("RayCluster", cluster), period=period))

    def record(self, number, **fields):
        """As rayledger does: starts that revision for the present spec, or updates it."""
        data = self.version()
        revision = self.revisions.numbered(number) or Revision(
            number=number,
            generation=self.generation,
            cluster=BuiltFrom.of(read(data, Position(0, 0))),
            config_id=data.serve.config_id,
            apps=data.serve.apps,
            slot=number,
            stored=self.generation,
            manager=self.manager,
            started_at=self.now,
        )
        if (latest := self.revisions.latest) and latest.number < number:
            self.revisions = self.revisions.with_revision(latest.model_copy(update={"ended_at": self.now}))
        self.revisions = self.revisions.with_revision(revision.model_copy(update=fields))
        return self.annotate(labels.REVISIONS, self.revisions.annotation()[labels.REVISIONS])


def canary():
    """KubeRay takes the second revision to chat-b in two steps."""
    story = Releases().wait(60).edit(image="ray:2", strategy="NewClusterWithIncrementalUpgrade")
    story.route({"chat-a": 100}).create("chat-b").wait(30).deploy("chat-b", "RUNNING")
    story.route({"chat-a": 75, "chat-b": 25}).wait(60).calls("chat-b", 60, ok=95, failed=5)
    return story.route({"chat-a": 0, "chat-b": 100}).switch("chat-b").wait(60).delete("chat-a").wait(30)


def aborted(error="", import_path="chat:v2"):
    """rayledger is the operator, and takes the second revision back."""
    story = Releases()
    story.record(1, serving_at=story.now, passed_at=story.now).wait(60).edit(import_path=import_path)
    story.record(2, rollback_to=1).wait(30).annotate(labels.ABORT, "2", "kubectl-annotate")
    story.record(2, failure=Failure(reason=ABORTED, at=story.now, error=error)).wait(11)
    return story.record(2, restored_at=story.now).wait(60)
