"""The second ten public reports."""

import json

from tests.corpus.cases.public_steps import (
    BLAMES_MEMORY,
    BLAMES_PROBE,
    HANGS,
    KUBERAY,
    NEW,
    OLD,
    RAY,
    autoscaled,
    await_app,
    await_exit,
    await_output,
    await_ray_failure,
    await_reply,
    failures,
    healthy_traffic,
    is_still,
    on_workers,
    ray_logs_have,
    set_env,
)
from tests.corpus.labels import failure
from tests.corpus.workloads import (
    cluster,
    code,
    head_group,
    job,
    pod_spec,
    ray_container,
    serve_config,
    service,
    worker_group,
)
from tests.support.kube import condition, name_of
from tests.support.ray import worker_pods

NO_REPLY = r"(tim(ed|es?|ing).?out|no (answer|response)|not (answer|respond)|unanswered|didn.t receive|block)"


@failure(
    "A FastAPI route returns a numpy.float32, which FastAPI cannot encode as JSON, so each call to it gets a 500.",
    source=RAY + "issues/24240",
    says=[r"numpy\.float32|vars\(\) argument|jsonable_encoder|not JSON serializable"],
    never=[BLAMES_MEMORY],
    pages=True,
)
def reply_cannot_be_encoded(scene):
    main = """
        import numpy
        from fastapi import FastAPI
        from ray import serve

        api = FastAPI()

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        @serve.ingress(api)
        class Classifier:
            @api.get("/")
            def label(self):
                return {"label": "cat"}

            @api.get("/v2")
            def label_with_score(self):
                return {"label": "cat", "score": numpy.float32(0.9)}

        app = Classifier.bind()
    """
    scene.apply(code(main=main), service(version=NEW))
    healthy_traffic(scene).stop()
    scene.fault_begins()
    traffic = scene.traffic("/v2")
    scene.wait(lambda: traffic.counts(last=10) == {500: 10})
    assert ray_logs_have(scene, "object is not iterable")
    scene.verdict(after=45)


@failure(
    "Pipeline hands one DeploymentResponse to two calls, which deadlocks its router in Ray 2.41. Its requests hang.",
    source=RAY + "issues/51190",
    says=[HANGS, r"Pipeline"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    kinds=["ReplicasRestarting"],
    pages=True,
)
def diamond_of_calls(scene):
    main = """
        import asyncio
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Embedder:
            async def __call__(self):
                await asyncio.sleep(0.2)
                return 2

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Tagger:
            async def __call__(self, embedding):
                return embedding * 3

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Pipeline:
            def __init__(self, embedder, tagger):
                self.embedder, self.tagger = embedder, tagger

            async def __call__(self, request):
                embedding = self.embedder.remote()
                tags = [self.tagger.remote(embedding) for _ in range(int(request.query_params.get("tags", 1)))]
                return sum([await each for each in tags])

        app = Pipeline.bind(Embedder.bind(), Tagger.bind())
    """
    scene.apply(code(main=main), service())
    traffic = healthy_traffic(scene, rate=2, count=25, timeout=30)
    scene.fault_begins()
    scene.traffic("/?tags=2", rate=0.5, timeout=30)
    scene.wait(lambda: traffic.counts(last=5) == {"timeout": 5})
    scene.verdict(after=25)
    assert failures(traffic, last=20) == 20


@failure(
    "Long synchronous requests block Reporter's event loop, so its health checks time out and Serve kills the replica.",
    source=RAY + "issues/24419",
    says=[r"Reporter", rf"health.?check.{{0,80}}{NO_REPLY}|{NO_REPLY}.{{0,80}}health.?check"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    kinds=["ReplicasRestarting"],
    pages=True,
)
def long_call_starves_the_loop(scene):
    main = """
        import time
        from ray import serve

        @serve.deployment(
            health_check_period_s=2,
            health_check_timeout_s=4,
            graceful_shutdown_timeout_s=2,
            ray_actor_options={"num_cpus": 0.1},
        )
        class Reporter:
            def check_health(self):
                pass

            async def __call__(self, request):
                if "yearly" in request.query_params:
                    time.sleep(120)
                return "done"

        app = Reporter.bind()
    """
    scene.apply(code(main=main), service())
    traffic = healthy_traffic(scene, timeout=5)
    scene.fault_begins()
    scene.traffic("/?yearly=1", rate=1 / 8, timeout=10)
    scene.wait(lambda: failures(traffic) > 60)
    scene.verdict(after=60)
    assert ray_logs_have(scene, "failed the health check 3 times")
    assert ray_logs_have(scene, "receive health check response")
    assert failures(traffic, last=100) > 50


@failure(
    "A middleware of the FastAPI app holds a lock, so serve.ingress cannot pickle the app and the import fails.",
    source=RAY + "issues/42255",
    says=[r"cannot pickle.{0,5}_thread\.lock"],
)
def middleware_with_a_client(scene):
    main = """
        import threading
        from fastapi import FastAPI
        from ray import serve

        class TracingClient:
            def __init__(self):
                self.guard = threading.Lock()

        class Tracing:
            def __init__(self, app, client):
                self.app = app

            async def __call__(self, scope, receive, send):
                await self.app(scope, receive, send)

        api = FastAPI()
        api.add_middleware(Tracing, client=TracingClient())

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        @serve.ingress(api)
        class Model:
            pass

        app = Model.bind()
    """
    scene.apply(code(main=main), service(version=OLD))
    await_app(scene, "DEPLOY_FAILED", "cannot pickle")
    scene.fault_begins()
    scene.verdict(after=40)


@failure(
    "The app's working_dir is a web page and not a zip file. Ray goes on with an empty folder, and the import fails.",
    source=RAY + "issues/52233",
    says=[r"BadZipFile|not a zip", r"working_dir|runtime.env"],
)
def archive_is_a_web_page(scene):
    files = code()
    files["data"]["release.zip"] = "<!DOCTYPE html><title>Sign in</title>"
    scene.apply(files, service(serve_config(runtime_env={"working_dir": "file:///apps/release.zip"})))
    await_app(scene, "DEPLOY_FAILED")
    assert ray_logs_have(scene, "File is not a zip file")
    scene.fault_begins()
    scene.verdict(after=40)


@failure(
    "Somebody deletes the worker pod that holds the job's actor, and the job fails with it.",
    source=RAY + "issues/35047",
    says=[r"(pod|worker).{0,100}(deleted|deletion)|(deleted|deletion).{0,100}(pod|worker)"],
    never=[BLAMES_MEMORY],
    kinds=["UngracefulDisruption"],
    blame="platform",
)
def trainer_loses_its_pod(scene):
    main = """
        import time
        import ray

        @ray.remote(num_cpus=1)
        class Trainer:
            def epoch(self):
                time.sleep(2)

        ray.init()
        trainer = Trainer.remote()
        for number in range(1000):
            ray.get(trainer.epoch.remote())
            print("epoch", number, flush=True)
    """
    scene.apply(code(main=main), on_workers(job(workers=1)))
    await_output(scene, "epoch 4")
    scene.fault_begins()
    scene.kube.delete("pod", name_of(worker_pods(scene.kube)[0]))
    await_ray_failure(scene, "ActorDiedError|ActorUnavailableError")
    scene.verdict(after=30)


@failure(
    "entrypointNumCpus gives the cluster's only CPU to the driver, whose task then waits for a CPU for ever.",
    source=RAY + "issues/32215",
    says=[r"CPU", r"entrypoint|supervisor|driver.{0,60}(hold|reserv|take|has|use)"],
    never=[r"more than any (one )?pod"],
    kinds=["InfeasibleDemand"],
)
def job_starves_its_own_task(scene):
    main = """
        import ray

        @ray.remote(num_cpus=1)
        def count_words():
            return 7

        ray.init()
        print(ray.get(count_words.remote()))
    """
    scene.apply(code(main=main), job(version=NEW, entrypointNumCpus=1))
    await_reply(scene, "/api/v0/tasks?filter_keys=name&filter_predicates=%3D&filter_values=count_words", "PENDING_NODE")
    scene.fault_begins()
    scene.verdict(after=130)
    assert is_still(scene, "RUNNING")


@failure(
    "The autoscaler adds a GPU worker for the job's task, and no node has nvidia.com/gpu to give, so it stays Pending.",
    source=KUBERAY + "issues/1108",
    says=[r"nvidia\.com/gpu", r"insufficient|no node|unschedulable|cannot be scheduled"],
    never=[r"autoscaler (has )?(stalled|crash|is stuck)"],
    kinds=["PodUnschedulable"],
)
def scale_up_finds_no_device(scene):
    main = """
        import ray

        @ray.remote(num_gpus=1)
        def embed():
            return 1

        ray.init()
        print(ray.get(embed.remote()))
    """
    manifest = autoscaled(job())
    for amounts in ray_container(worker_group(manifest))["resources"].values():
        amounts["nvidia.com/gpu"] = "1"
    scene.apply(code(main=main), manifest)
    scene.wait(lambda: "nvidia.com/gpu" in condition(worker_pods(scene.kube)[0], "PodScheduled")["message"])
    scene.fault_begins()
    scene.verdict(after=90)
    assert is_still(scene, "RUNNING")


@failure(
    "The head's object-store-memory, 10.24 GB, is more than its /dev/shm, so `ray start` exits.",
    source=KUBERAY + "issues/201",
    says=[r"object.store", r"/dev/shm|shared memory|(exceeds|more than|greater than|larger than).{0,60}(memory|limit)"],
    never=[r"OOMKilled|killed for memory", BLAMES_PROBE],
    kinds=["PodCannotStart", "InvalidSpec"],
)
def store_too_big_for_pod(scene):
    manifest = cluster(version=NEW)
    head_group(manifest)["rayStartParams"]["object-store-memory"] = "10240000000"
    scene.apply(manifest)
    await_exit(scene, "ray-head", "exceeds /dev/shm size")
    scene.fault_begins()
    scene.verdict(after=55)


@failure(
    "The job keeps more objects than the object store and its spill volume hold together: OutOfDiskError.",
    source=RAY + "issues/49173",
    says=[r"OutOfDiskError|disk is full|out of disk|no space left"],
    never=[r"OOMKilled|killed for memory"],
    pages=False,
)
def spill_volume_fills(scene):
    main = """
        import time
        import ray

        ray.init()
        batches = []
        for _ in range(60):
            batches.append(ray.put(bytes(8_000_000)))
            time.sleep(0.3)
    """
    manifest = job()
    head = head_group(manifest)
    pod_spec(head)["volumes"].append({"name": "spill", "emptyDir": {"medium": "Memory", "sizeLimit": "100Mi"}})
    ray_container(head)["volumeMounts"].append({"name": "spill", "mountPath": "/spill"})
    set_env(head, RAY_object_spilling_config=json.dumps({"type": "filesystem", "params": {"directory_path": "/spill"}}))
    scene.apply(code(main=main), manifest)
    await_ray_failure(scene, "OutOfDiskError")
    scene.verdict(after=25)
