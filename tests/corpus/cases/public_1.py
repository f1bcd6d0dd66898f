"""The first ten public reports."""

from tests.corpus.cases.public_steps import (
    BLAMES_MEMORY,
    BLAMES_PROBE,
    KUBERAY,
    NEW,
    OLD,
    RAY,
    autoscaled,
    await_app,
    await_exit,
    await_ray_failure,
    await_reply,
    failures,
    healthy_traffic,
    is_still,
    ray_logs_have,
    set_env,
)
from tests.corpus.labels import failure
from tests.corpus.workloads import cluster, code, head_group, job, ray_container, serve_config, service, worker_group
from tests.support.kube import name_of


@failure(
    "A release passes a DeploymentResponse inside a list to another deployment, which Serve cannot serialize.",
    source="https://github.com/Point72/raydar/issues/57",
    says=[r"DeploymentResponse.{0,20}not serializable"],
    never=[BLAMES_MEMORY],
    pages=True,
)
def response_in_a_list(scene):
    main = """
        import os
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Adder:
            def total(self, numbers):
                return sum(numbers)

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Basket:
            def __init__(self, adder):
                self.adder = adder

            async def __call__(self, request):
                goods = self.adder.total.remote([3, 4])
                if os.environ["RELEASE"] == "1":
                    goods = await goods
                return await self.adder.total.remote([goods, 5])

        app = Basket.bind(Adder.bind())
    """
    scene.apply(code(main=main), service(serve_config(runtime_env={"env_vars": {"RELEASE": "1"}})))
    traffic = healthy_traffic(scene)
    scene.fault_begins()
    scene.apply(service(serve_config(runtime_env={"env_vars": {"RELEASE": "2"}})))
    scene.wait(lambda: traffic.counts(last=10) == {500: 10})
    assert ray_logs_have(scene, "is not serializable")
    scene.verdict(after=45)


@failure(
    "Traffic outgrows the deployment Scorer, whose max_queued_requests sheds it. The FastAPI ingress answers 500.",
    source=RAY + "issues/51145",
    says=[r"back.?pressure|max_queued_requests"],
    never=[BLAMES_MEMORY],
    pages=True,
)
def child_sheds_load(scene):
    main = """
        import asyncio
        from fastapi import FastAPI
        from ray import serve

        api = FastAPI()

        @serve.deployment(max_ongoing_requests=1, max_queued_requests=1, ray_actor_options={"num_cpus": 0.1})
        class Scorer:
            async def __call__(self):
                await asyncio.sleep(0.7)
                return 0.5

        @serve.deployment(max_ongoing_requests=50, ray_actor_options={"num_cpus": 0.1})
        @serve.ingress(api)
        class Gateway:
            def __init__(self, scorer):
                self.scorer = scorer

            @api.get("/")
            async def score(self):
                return await self.scorer.remote()

        app = Gateway.bind(Scorer.bind())
    """
    scene.apply(code(main=main), service())
    healthy_traffic(scene, rate=1, count=15)
    scene.fault_begins()
    rush = scene.traffic(rate=4)
    scene.wait(lambda: rush.counts()[500] > 15)
    assert ray_logs_have(scene, "BackPressureError")
    scene.verdict(after=45)
    assert failures(rush, last=60) > 30


@failure(
    "Some requests make native code in the only replica of Decoder crash with SIGSEGV, again and again.",
    source=RAY + "issues/50802",
    says=[
        r"Decoder",
        r"SIGSEGV|segmentation|segfault|crash|SYSTEM_ERROR|(died|exit\w*) unexpectedly|unexpectedly exit",
    ],
    never=[BLAMES_MEMORY, BLAMES_PROBE, r"mend[^.]{0,30}check_health"],
    kinds=["ReplicasRestarting"],
)
def native_fault_in_replica(scene):
    main = """
        import ctypes
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Decoder:
            def __call__(self, request):
                if "truncated" in request.query_params:
                    ctypes.string_at(0)
                return "a cat"

        app = Decoder.bind()
    """
    scene.apply(code(main=main), service(version=NEW))
    traffic = healthy_traffic(scene, timeout=5)
    scene.fault_begins()
    scene.traffic("/?truncated=1", rate=1 / 12, timeout=12)
    await_reply(scene, "/api/v0/actors", r'(?s)("DEAD".*){3}')
    assert ray_logs_have(scene, "SIGSEGV")
    scene.verdict(after=40)
    assert failures(traffic)


@failure(
    "An edit lists a deployment, Translater, that the code does not have. The old replica goes on serving.",
    source=RAY + "issues/33579",
    says=[r"Translater", r"KeyError|not exist|nonexistent|not found|no (such )?deployment|unknown deployment"],
    never=[r"stopped serving"],
    pages=False,
)
def misspelt_deployment(scene):
    main = """
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Translator:
            def __call__(self, request):
                return "bonjour"

        app = Translator.bind()
    """
    scene.apply(code(main=main), service())
    traffic = healthy_traffic(scene, count=20, timeout=20)
    scene.fault_begins()
    scene.apply(service(serve_config(deployments=[{"name": "Translater", "num_replicas": 2}])))
    await_app(scene, "DEPLOY_FAILED", "Translater")
    scene.verdict(after=45)
    assert not failures(traffic), traffic.counts()


@failure(
    "http_options.host is 127.0.0.1, so the app runs and nothing outside its pod can reach it.",
    source=RAY + "issues/28324",
    says=[r"127\.0\.0\.1|loopback|localhost", r"\bhost\b"],
    never=[BLAMES_PROBE],
    kinds=["ServiceMisrouted", "ServePortMismatch"],
)
def serve_bound_inside_pod(scene):
    main = """
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        def greet(request):
            return "hello"

        app = greet.bind()
    """
    config = serve_config(options={"http_options": {"host": "127.0.0.1", "port": 8000}})
    scene.apply(code(main=main), service(config, version=OLD))
    head = scene.await_head()
    await_app(scene, "RUNNING")
    scene.fault_begins()
    scene.wait(lambda: scene.in_head("wget -qO- http://127.0.0.1:8000/") == "hello")
    direct = scene.traffic(rate=1, send=lambda: scene.kube.http(f"pod/{name_of(head)}", 8000).status)
    scene.verdict(after=90)
    assert set(direct.counts()) == {"no answer"}


@failure(
    "The driver reads an object that an actor put, after that actor has gone: OwnerDiedError.",
    source=RAY + "issues/20018",
    says=[r"OwnerDiedError|owner (has )?(exited|died)"],
    never=[BLAMES_MEMORY],
    blame="user",
    pages=False,
)
def object_outlives_its_actor(scene):
    main = """
        import time
        import ray

        @ray.remote
        class Loader:
            def load(self):
                return [ray.put(bytes(1_000_000))]

        def load_shards():
            loader = Loader.remote()
            return ray.get(loader.load.remote())

        ray.init()
        shards = load_shards()
        time.sleep(8)
        print(len(ray.get(shards[0])))
    """
    scene.apply(code(main=main), job(version=OLD))
    await_ray_failure(scene, "OwnerDiedError")
    scene.verdict(after=25)


@failure(
    "The job waits for three actors of 1 CPU each. Two of them hold the cluster's 2 CPUs, so the third never starts.",
    source=RAY + "issues/2541",
    says=[r"CPU", r"actor|Simulator", r"\bh[eo]ld|in use|taken|\bfull\b|\bused\b|claimed|occupied|\bfree\b"],
    never=[r"more than any (one )?pod"],
    kinds=["InfeasibleDemand"],
)
def one_simulator_too_many(scene):
    main = """
        import ray

        @ray.remote(num_cpus=1)
        class Simulator:
            def step(self):
                return 1

        ray.init()
        simulators = [Simulator.remote() for _ in range(3)]
        print(ray.get([each.step.remote() for each in simulators]))
    """
    manifest = job()
    head_group(manifest)["rayStartParams"]["num-cpus"] = "2"
    scene.apply(code(main=main), manifest)
    scene.await_job("RUNNING")
    await_reply(scene, "/api/v0/actors", r'(?s)^(?=.*PENDING_CREATION)(.*?"ALIVE"){3}')
    scene.fault_begins()
    scene.verdict(after=130)
    assert is_still(scene, "RUNNING")


@failure(
    "The job's runtime environment asks pip for a package, tabulaet, that cannot be found.",
    source=RAY + "issues/22472",
    says=[r"tabulaet", r"no matching distribution|could not find a version|(not|cannot) (be )?f[io]u?nd"],
    kinds=["JobNotStarting"],
    blame="user",
    pages=False,
)
def unknown_requirement(scene):
    manifest = job(runtimeEnvYAML="pip: [tabulaet==0.9.0]")
    set_env(head_group(manifest), PIP_NO_INDEX="1")
    scene.apply(code(main="import tabulate"), manifest)
    await_ray_failure(scene, "No matching distribution found for tabulaet")
    scene.verdict(after=25)


@failure(
    "The worker group has no CPU limit, so Ray 2.9's autoscaler cannot tell its CPUs and exits at every start.",
    source=KUBERAY + "issues/2612",
    says=[r"autoscaler", r"detect .?CPU|CPU (resource )?limit|limits\.cpu|num-cpus"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    kinds=["AutoscalerStalled", "PodCannotStart"],
)
def group_with_requests_only(scene):
    manifest = autoscaled(cluster(version=OLD))
    del ray_container(worker_group(manifest))["resources"]["limits"]["cpu"]
    scene.apply(manifest)
    await_exit(scene, "autoscaler", "failed to detect `CPU` resources")
    scene.fault_begins()
    scene.verdict(after=70)


@failure(
    "The worker group's rayStartParams.resources is JSON with no quotes for the shell, so `ray start` refuses it.",
    source=KUBERAY + "issues/1984",
    says=[r"unexpected extra argument|rayStartParams\W+resources|--resources"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    kinds=["PodCannotStart", "InvalidSpec"],
)
def unquoted_json_parameter(scene):
    manifest = cluster(version=NEW, workers=1)
    worker_group(manifest)["rayStartParams"]["resources"] = '{"NPU": 1}'
    scene.apply(manifest)
    await_exit(scene, "ray-worker", "unexpected extra argument")
    scene.fault_begins()
    scene.verdict(after=60)
