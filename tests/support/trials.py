"""Real workloads that are edited before and during each fault, and must come through it unharmed."""

import time
from contextlib import contextmanager

from tests.support.clusters import GROUP, change, workers
from tests.support.kube import name_of
from tests.support.manifests import app_code, ray_service, serve_config, sleeping_cluster
from tests.support.serving import PATIENCE, answer, assert_replays, await_serving, steady_requests
from tests.support.traces import from_api
from tests.support.waiting import eventually
from tests.support.witness import witnessing

SERVICE = "chat"


class Trial:
    """A RayService on real Ray, and a RayCluster of sleeping pods that only ever grows."""

    def __init__(self, kube, ledger, hook):
        self._kube, self._ledger, self._hook = kube, ledger, hook
        self._edits = 0
        self._pods = set()
        self.witness = None

    def deploy(self):
        growing = sleeping_cluster()
        group = growing["spec"]["workerGroupSpecs"][0]
        group["maxReplicas"] = 100
        group["template"]["spec"]["containers"][0]["readinessProbe"]["periodSeconds"] = 3600
        self._kube.apply(app_code("hello"), ray_service(SERVICE), growing)
        await_serving(self._kube, service=SERVICE)
        self._require_no_restart()

    def edit(self):
        """Work for the reconciler, the prober and the alerter: a worker, a new answer and an invalid cluster."""
        self._edits += 1
        change(self._kube, f"{GROUP}/replicas", self._edits)
        config = serve_config("hello", text=f"edit {self._edits}")
        self._kube.patch("rayservice", SERVICE, {"spec": {"serveConfigV2": config}})
        invalid = sleeping_cluster(f"invalid-{self._edits}")
        invalid["spec"]["workerGroupSpecs"][0]["minReplicas"] = 11
        self._kube.apply(invalid)

    def await_edits(self):
        def done():
            assert len(workers(self._kube)) == self._edits
            assert answer(self._kube, service=SERVICE) == f"edit {self._edits}"
            alerted = {body["data"]["owner"]["name"] for body in self._hook.taken}
            assert {f"invalid-{number + 1}" for number in range(self._edits)} - alerted == set()
            return True

        eventually(done, PATIENCE, interval=0.5)

    @contextmanager
    def fault(self, name):
        """The body breaks something and mends it. Prints how long everything then took to catch up."""
        self.edit()
        began = time.monotonic()
        yield
        mended = time.monotonic()
        self.await_edits()
        self.witness.await_stored(self._ledger.url)
        self._require_no_restart()
        print(f"{name}: lasted {mended - began:.0f} s, caught up {time.monotonic() - mended:.0f} s later")

    def gaps(self):
        """The last word on each."""
        return list({gap["id"]: gap for gap in from_api(self._ledger.url, "gaps")}.values())

    def _require_no_restart(self):
        pods = self._kube.pods()
        now = {(name_of(pod), pod["metadata"]["uid"]) for pod in pods}
        assert self._pods - now == set()
        assert not any(each["restartCount"] for pod in pods for each in pod["status"].get("containerStatuses", ()))
        assert len(now) == 2 + self._edits
        self._pods = now


@contextmanager
def trial_of(kube, ledger, nats_url, hook):
    """At its end, holds the ledger against a witness of the stream."""
    trial = Trial(kube, ledger, hook)
    with witnessing(nats_url) as trial.witness:
        trial.deploy()
        with steady_requests(kube, service=SERVICE) as (answers, failures):
            yield trial
    eventually(lambda: all(gap["until"] for gap in trial.gaps()))
    trial.kept, trial.lost = trial.witness.audit(ledger.url)
    print(f"{trial.kept} events stored once and {trial.lost} inside gaps; {len(answers)} requests answered")
    assert not failures and len(answers) > 100, failures[:10]
    pods = [each for each in from_api(ledger.url, "objects") if each["kind"] == "Pod"]
    assert {each["name"] for each in pods} == set(map(name_of, kube.pods())), "a pod was made in vain"
    assert ledger.json("verify")["ok"]
    assert_replays(ledger)
