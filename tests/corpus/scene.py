"""What a case works with: a namespace that one rayledger manages and another observes, and callers of its service."""

import re
import threading
import time
from collections import Counter
from datetime import UTC, datetime

from rayledger_query.http_ledger import HttpLedger, HttpTransport
from rayledger_query.incidents import recorded_incidents
from rayledger_query.ledger import EventQuery
from rayledger_query.reader import LedgerReader
from tests.corpus import storage
from tests.support.jobs import job_status
from tests.support.kube import is_ready
from tests.support.ray import head_pod
from tests.support.waiting import eventually

PATIENCE = 240


class Traffic:
    """Requests at a steady rate, each on a connection and a thread of its own."""

    def __init__(self, send, rate):
        self.outcomes = []
        """Each request's status, "timeout" or "no answer", in the order in which they ended."""
        self._send, self._stopped = send, threading.Event()
        threading.Thread(target=self._run, args=[rate], daemon=True).start()

    def counts(self, last=None):
        return Counter(self.outcomes[-last:] if last else self.outcomes[:])

    def stop(self):
        self._stopped.set()

    def _run(self, rate):
        while not self._stopped.wait(1 / rate):
            threading.Thread(target=self._one, daemon=True).start()

    def _one(self):
        try:
            self.outcomes.append(self._send())
        except TimeoutError:
            self.outcomes.append("timeout")
        except OSError:
            self.outcomes.append("no answer")


class Scene:
    def __init__(self, case, kube, ledgers, *, saves):
        self.kube, self.ledger = kube, ledgers["manage"]
        self._case, self._ledgers, self._saves = case, ledgers, saves
        self._traffic, self._fault_at, self._judged, self._followed = [], None, False, set()

    def apply(self, *manifests):
        self.kube.apply(*manifests)

    def wait(self, check, timeout=PATIENCE):
        """Until `check()` is truthy. This is how a case proves that its fault happened."""
        __tracebackhide__ = True
        return eventually(check, timeout, interval=1)

    def call(self, path="/", method="GET", body=None, *, port=8000, timeout=5):
        return self.kube.http("service/ray-serve-svc", port, path, method, body, timeout=timeout)

    def await_serving(self, path="/", *, port=8000):
        self.wait(lambda: self.call(path, port=port).status == 200)

    def await_head(self):
        self.wait(lambda: is_ready(head_pod(self.kube)))
        return head_pod(self.kube)

    def await_job(self, *stages):
        """Until the RayJob's jobDeploymentStatus or jobStatus is one of these. Returns its status."""

        def reached():
            status = job_status(self.kube, "ray")
            assert {status.get("jobDeploymentStatus"), status.get("jobStatus")} & set(stages), status
            return status

        return self.wait(reached)

    def in_head(self, script):
        """The output of a shell script in the head's Ray container."""
        head = head_pod(self.kube)
        return self.kube.exec(head, "sh", "-c", script, container=head["spec"]["containers"][0]["name"])

    def traffic(self, path="/", *, rate=3, timeout=5, send=None, **options):
        """Starts callers, who go on until `stop` or the end of the case. `send()` replaces the plain request."""
        self._traffic.append(Traffic(send or (lambda: self.call(path, timeout=timeout, **options).status), rate))
        return self._traffic[-1]

    def fault_begins(self):
        """Marks the moment from which the grader measures the time to the first incident."""
        self._fault_at = datetime.now(UTC)

    def verdict(self, after=45):
        """Waits so many seconds, and ends the recording. Every case calls it once."""
        time.sleep(after)
        until, self._judged = datetime.now(UTC), True
        stored = {mode: list(_reader(each).events(EventQuery())) for mode, each in self._ledgers.items()}
        if self._saves:
            storage.save(self._case, stored, until, self._fault_at)

    def incidents(self):
        return recorded_incidents(_reader(self.ledger))

    def advice(self, kind, saying, timeout=60, *, or_ended=False):
        """The open incident of that kind, whose remedy or command must match what the case is about to do."""

        def of_that_kind():
            found = [each for each in self.incidents() if each.kind == kind and (or_ended or each.state == "open")]
            assert found, [(each.kind, each.state, each.summary) for each in self.incidents()]
            return found

        found = self.wait(of_that_kind, timeout)
        assert re.search(saying, f"{found[-1].remedy} {found[-1].command}"), (found[-1].remedy, found[-1].command)
        return found[-1]

    def sees_it_go(self, incident, timeout=PATIENCE):
        """The case must also show, by its own means, that the workload now works."""
        ending = self.wait(lambda: next(each.ending for each in self.incidents() if each.id == incident.id), timeout)
        assert ending != "superseded", [(each.kind, each.state, each.summary) for each in self.incidents()]
        self._followed.add(incident.kind)

    def conclude(self):
        assert self._judged, "the case gave no verdict"
        assert self._followed == set(self._case.advice)

    def close(self):
        for each in self._traffic:
            each.stop()


def _reader(ledger):
    return LedgerReader(HttpLedger(HttpTransport(ledger.url), None))
