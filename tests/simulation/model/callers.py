"""Stand-ins for a RayService's callers. They call the app `a` through its Gateway, or else its Service."""

from dataclasses import dataclass

from tests.simulation.model.proxy import QUICK_SECONDS, Proxy, Request

STREAM_SECONDS = 45
STREAM_EVERY = 15
APP = "a"


@dataclass(frozen=True)
class Call:
    request: Request
    cluster: str | None


class Callers:
    def __init__(self, world):
        self.rate = 0
        """Of short requests a second, each on a new connection."""
        self.errors = 0.0
        """The share that any version of the app fails."""
        self.streams = self.kept_alive = False
        self.calls = []
        self.connection: Proxy | None = None
        """Where the busy kept-alive connection leads. A Service's selector does not move it."""
        self._world, self._ticks, self._connected_at = world, 0, 0
        world.loop.call_outside(0.1, self._tick)

    def stop(self):
        self.rate, self.streams, self.kept_alive = 0, False, False

    @property
    def can_connect(self):
        return self._connect() is not None

    def failed(self):
        """Those that a working service would have answered."""
        return [each for each in self.calls if each.request.outcome not in (None, "200") and not each.request.is_bad]

    def _tick(self):
        world, self._ticks = self._world, self._ticks + 1
        for _ in range(self.rate):
            self._call(self._connect(), QUICK_SECONDS)
        if self.streams and self._ticks % STREAM_EVERY == 1:
            self._call(self._connect(), STREAM_SECONDS)
        if self.kept_alive:
            # A Gateway chooses for each request.
            proxy = self.connection
            if (
                world.gateway.backends
                or not (proxy and proxy.alive)
                or self._connected_at < proxy.ray.closed_connections_at
            ):
                self.connection, self._connected_at = self._connect(), world.loop.seconds
            self._call(self.connection, QUICK_SECONDS)
        for proxy in world.kubelet.proxies():
            proxy.step()
        world.loop.call_outside(1, self._tick)

    def _connect(self):
        world = self._world
        if backends := world.gateway.backends:
            [name] = world.random.choices(list(backends), backends.values())
        else:
            name = "ray-serve-svc"
        return self._behind(name)

    def _behind(self, name):
        api = self._world.api
        if (service := api.get("Service", name)) is None:
            return None
        endpoints = (each for piece in api.children(service, "EndpointSlice") for each in piece["endpoints"])
        ready = (each["targetRef"]["uid"] for each in endpoints if each["conditions"]["ready"])
        return next(filter(None, map(self._world.kubelet.proxy_in, ready)), None)

    def _call(self, proxy, seconds):
        is_bad = bool(self.errors) and self._world.random.random() < self.errors
        request = Request(APP, self._world.loop.seconds, seconds, is_bad)
        self.calls.append(Call(request, proxy and proxy.ray.cluster))
        if proxy:
            proxy.take(request)
        else:
            request.outcome = "refused"
