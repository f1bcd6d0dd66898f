"""A Serve app that behaves as it is told: by its environment, by the query, and by the word in /tmp/mood."""

from tests.corpus.workloads import QUICK_RAY, code, serve_config, service
from tests.support.ray import serve_apps

SHOP = """
    import asyncio, os, pathlib, time
    from ray import serve
    from starlette.responses import Response, StreamingResponse

    time.sleep(int(os.environ.get("IMPORT_SECONDS", 0)))
    MOOD = pathlib.Path("/tmp/mood")

    def mood():
        return MOOD.read_text().strip() if MOOD.exists() else ""

    async def chunks(seconds):
        for n in range(seconds):
            yield f"{n}\\n"
            await asyncio.sleep(1)

    @serve.deployment(ray_actor_options={"num_cpus": 0.1})
    class Shop:
        def __init__(self):
            time.sleep(int(os.environ.get("START_SECONDS", 0)))
            if os.environ.get("BROKEN"):
                raise RuntimeError("the model file is missing")
            self.cache = []

        async def __call__(self, request):
            query = request.query_params
            if mood() == "error" or "unpriced" in query:
                raise KeyError("price")
            while mood() == "hang":
                await asyncio.sleep(2)
            for _ in range(int(query.get("cache", 0)) // 50):
                self.cache.append(b"x" * 50_000_000)
                await asyncio.sleep(0.5)
            await asyncio.sleep(float(query.get("take", 0)))
            if "stream" in query:
                return StreamingResponse(chunks(int(query["stream"])))
            if "pid" in query:
                return str(os.getpid())
            return Response(os.environ.get("GREETING", "hello"), int(query.get("status", 200)))

    app = Shop.bind()
"""


def shop_config(import_path="main:app", *, deployment=None, **env):
    """`deployment` has Serve's settings for the one deployment, and `env` the app's variables."""
    fields = {"deployments": [{"name": "Shop", **deployment}]} if deployment else {}
    fields |= {"runtime_env": {"env_vars": {name: str(value) for name, value in env.items()}}} if env else {}
    return serve_config(import_path, **fields)


def open_shop(scene, manifest=None, *, version=QUICK_RAY):
    """Until it answers, and Ray lists it as running."""
    scene.apply(code(main=SHOP), manifest or service(version=version))
    scene.await_serving()
    await_app(scene, "RUNNING")


def reconfigure(scene, config):
    scene.kube.patch("rayservice", "ray", {"spec": {"serveConfigV2": config}})


def await_app(scene, status, saying=""):
    """Until Ray has the app in that status, with those words somewhere in its account of it."""
    scene.wait(lambda: (app := serve_apps(scene.kube)["app"])["status"] == status and saying in str(app))


def running_replicas(scene):
    [deployment] = serve_apps(scene.kube)["app"]["deployments"].values()
    return {each["replica_id"] for each in deployment["replicas"] if each["state"] == "RUNNING"}


def steady_traffic(scene, path="/", *, seconds=15, rate=2, **options):
    """Callers who have been answered for so many seconds."""
    traffic = scene.traffic(path, rate=rate, **options)
    scene.wait(lambda: traffic.counts()[200] >= seconds * rate)
    return traffic


def failures(traffic):
    return sum(count for outcome, count in traffic.counts().items() if outcome != 200)


def assert_all_answered(*callers):
    assert not any(map(failures, callers)), [each.counts() for each in callers]


def await_answers(scene, traffic):
    scene.wait(lambda: traffic.counts(last=10) == {200: 10})
