"""A stand-in for the Serve proxy of one run of a head, and for the metrics that its pod exports."""

from collections import Counter
from dataclasses import dataclass

from tests.simulation.model.serve_app import DEPLOYMENT, Replica
from tests.support.serve_metrics import line

EXPORT_SECONDS = 10
PATIENCE_SECONDS = 10
"""After that, a caller who has had no answer leaves."""
QUICK_SECONDS = 0.04
MAX_ONGOING = 5
BOUNDS = (50, 1000, 10_000, 60_000, 300_000, "+Inf")


@dataclass(eq=False)
class Request:
    app: str
    began: float
    seconds: float
    """How long its answer takes."""
    is_bad: bool
    """Whether any version of the app answers it with 500."""
    replica: Replica | None = None
    outcome: str | None = None
    """A status, `cut` for an answer that broke off, or `refused` if it reached no proxy."""

    @property
    def is_stream(self):
        return self.seconds > QUICK_SECONDS

    @property
    def is_answering(self):
        return self.replica is not None and self.replica.fault != "hang"


class Proxy:
    def __init__(self, ray):
        self.ray, self.open, self.alive = ray, [], True
        self._counts, self._seconds, self._buckets = Counter(), Counter(), Counter()
        self._began = self._exported_at = ray.now
        self._gauges, self._text = {}, b""

    def take(self, request):
        self.open.append(request)

    def die(self):
        self.alive = False
        for request in self.open:
            request.outcome = "cut"
        self.open = []

    def step(self):
        """Ends what is due. Call it every second."""
        for request in self.open:
            if outcome := self._outcome(request):
                request.outcome = outcome
                self._count(request)
        self.open = [each for each in self.open if not each.outcome]
        self._export()

    def _outcome(self, request):
        now, app = self.ray.now, self.ray.apps.get(request.app)
        if request.replica is None:
            if app is None or not app.has_route:
                return "404"
            if app.is_unavailable:
                return "503"
            request.replica = self._free_replica(app)
        if request.replica and request.replica.killed_at <= now:
            return "cut" if request.is_stream else "500"
        if not request.is_answering:
            return "499" if now >= request.began + PATIENCE_SECONDS else None
        fault = request.replica.fault
        if request.is_bad or fault == "error" or (fault == "late" and self.ray.world.remaining("late faults")):
            return "500"
        return "200" if not request.is_stream or now >= request.began + request.seconds else None

    def _free_replica(self, app):
        held = Counter(each.replica for each in self.open if not each.outcome)
        free = [each for each in app.running if held[each] < MAX_ONGOING]
        return self.ray.world.random.choice(free) if free else None

    def _count(self, request):
        """An answer that breaks off is counted by the status that it began with."""
        status, seconds = request.outcome.replace("cut", "200"), max(QUICK_SECONDS, self.ray.now - request.began)
        key = "" if status == "404" else request.app, status
        self._counts[key] += 1
        self._seconds[key] += seconds
        self._buckets.update((*key, bound) for bound in BOUNDS if seconds * 1000 <= float(bound))

    def metrics(self):
        self._export()
        return self._text

    def _export(self):
        if self.ray.now >= self._exported_at + EXPORT_SECONDS and self.ray.config:
            self._exported_at = self.ray.now
            self._text = "\n".join(self._series()).encode()

    def _series(self):
        total = "num_http_requests" if self.ray.version == "2.9.3" else "num_http_requests_total"
        yield line(total, int(self.ray.now - self._began) // 2, application="", route="/-/healthz", status_code="200")
        for (app, status), count in self._counts.items():
            labels = {"application": app, "status_code": status}
            yield line(total, count, **labels)
            yield line("http_request_latency_ms_sum", round(self._seconds[app, status] * 1000), **labels)
            for bound in BOUNDS:
                yield line("http_request_latency_ms_bucket", self._buckets[app, status, bound], **labels, le=str(bound))
        before, self._gauges = self._gauges, {}
        self._gauges[line("num_ongoing_http_requests", len(self.open))] = self._counts.total()
        for name, app in self.ray.apps.items():
            labels, own = {"application": name, "deployment": DEPLOYMENT}, [r for r in self.open if r.app == name]
            queued = sum(each.replica is None for each in own)
            self._gauges[line("deployment_queued_queries", queued, **labels)] = self._counts.total()
            if app.running or len(own) > queued:
                yield line("replica_processing_queries", len(own) - queued, **labels)
        # Ray 2.61 shows these only if a request has come or gone since the last export.
        always = self.ray.version != "2.61.0"
        yield from (each for each, ended in self._gauges.items() if always or before.get(each) != ended)
