"""The third ten public reports."""

import pytest

from tests.corpus.cases.public_steps import (
    BLAMES_MEMORY,
    BLAMES_PROBE,
    KUBERAY,
    NEW,
    OLD,
    RAY,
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
from tests.support.kube import ApiError
from tests.support.ray import dashboard


@failure(
    "A file that the gRPC method reads is removed, so every gRPC call ends in INTERNAL with FileNotFoundError.",
    source=RAY + "pull/39226",
    says=[r"FileNotFoundError|No such file", r"vocabulary"],
    never=[BLAMES_MEMORY],
    pages=True,
)
def grpc_method_raises(scene):
    main = """
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Tokenizer:
            def __call__(self, message):
                from ray.serve.generated.serve_pb2 import UserDefinedResponse

                with open("/tmp/vocabulary.txt") as words:
                    return UserDefinedResponse(greeting=words.read())

        app = Tokenizer.bind()
    """
    caller = """
        import time
        import grpc

        call = grpc.insecure_channel("127.0.0.1:9000").unary_unary("/ray.serve.UserDefinedService/__call__")
        while True:
            try:
                call(b"", timeout=10)
                print("OK", flush=True)
            except grpc.RpcError as error:
                print(error.code().name, flush=True)
            time.sleep(0.3)
    """
    servicer = "ray.serve.generated.serve_pb2_grpc.add_UserDefinedServiceServicer_to_server"
    config = serve_config(options={"grpc_options": {"port": 9000, "grpc_servicer_functions": [servicer]}})
    scene.apply(code(main=main, caller=caller), service(config))
    await_app(scene, "RUNNING")
    scene.in_head("echo hello >/tmp/vocabulary.txt; python /apps/caller.py >/tmp/calls 2>&1 </dev/null &")
    scene.wait(lambda: scene.in_head("sleep 5; cat /tmp/calls").count("OK") > 40)
    scene.fault_begins()
    scene.in_head("rm /tmp/vocabulary.txt")
    scene.verdict(after=50)
    assert scene.in_head("tail -n 50 /tmp/calls").split() == ["INTERNAL"] * 50


@failure(
    "The handler slows to 4 s, past http_options.request_timeout_s of 2 s, so the proxy ends every request with 408.",
    source=RAY + "issues/37942",
    says=[r"request_timeout_s|time.?out of 2|timed out after 2"],
    never=[BLAMES_MEMORY],
    pages=True,
)
def slower_than_the_proxy_allows(scene):
    main = """
        import asyncio, os
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Search:
            async def __call__(self, request):
                await asyncio.sleep(4 if os.path.exists("/tmp/cold-index") else 0.05)
                return "found"

        app = Search.bind()
    """
    config = serve_config(options={"http_options": {"request_timeout_s": 2}})
    scene.apply(code(main=main), service(config, version=OLD))
    traffic = healthy_traffic(scene)
    scene.fault_begins()
    scene.in_head("touch /tmp/cold-index")
    scene.wait(lambda: traffic.counts(last=10) == {408: 10})
    scene.verdict(after=45)


@failure(
    "The replica of Resizer keeps memory from every request, until its worker pod is full and it is killed.",
    source=RAY + "issues/52174",
    says=[r"out of memory|OOM|low on memory|memory monitor|for memory|memory limit", r"Resizer|worker"],
    never=[BLAMES_PROBE, r"(raise|increase) the head.s memory"],
    kinds=["OutOfMemory", "ReplicasRestarting"],
)
def replica_keeps_every_image(scene):
    main = """
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Resizer:
            def __init__(self):
                self.seen = []

            def __call__(self, request):
                self.seen.append(b"x" * int(request.query_params.get("size", 1)))
                return "resized"

        app = Resizer.bind()
    """
    manifest = on_workers(service(workers=1))
    ray_container(worker_group(manifest))["resources"]["limits"]["memory"] = "800Mi"
    scene.apply(code(main=main), manifest)
    healthy_traffic(scene, count=20).stop()
    scene.fault_begins()
    traffic = scene.traffic("/?size=8000000")
    await_reply(scene, "/api/v0/actors?detail=1", "running low on memory")
    scene.verdict(after=55)
    assert failures(traffic)


@failure(
    "The constructor of Generator waits for a download that never ends, so the app stays DEPLOYING.",
    source=RAY + "issues/37950",
    says=[r"Generator", r"__init__|constructor|initiali[sz]"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    idle_hours=0.5,
)
def model_never_loads(scene):
    main = """
        import socket
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Generator:
            def __init__(self):
                download, silent_peer = socket.socketpair()
                self.weights = download.recv(1024)

        app = Generator.bind()
    """
    scene.apply(code(main=main), service())
    await_app(scene, "DEPLOYING", "more than 30s to initialize")
    scene.fault_begins()
    scene.verdict(after=75)
    await_app(scene, "DEPLOYING")


@failure(
    "An edit misspells a key of user_config, so reconfigure raises KeyError in the old replica and in each new one.",
    source=RAY + "issues/18260",
    says=[r"KeyError.{0,5}threshold", r"user_config|reconfigure"],
    never=[BLAMES_MEMORY],
    kinds=["ReplicasRestarting"],
    pages=True,
)
def setting_with_a_typo(scene):
    main = """
        from ray import serve

        @serve.deployment(ray_actor_options={"num_cpus": 0.1})
        class Filter:
            def reconfigure(self, config):
                self.threshold = config["threshold"]

            def __call__(self, request):
                return self.threshold

        app = Filter.bind()
    """

    def configured(**settings):
        return service(serve_config(deployments=[{"name": "Filter", "user_config": settings}]), version=NEW)

    scene.apply(code(main=main), configured(threshold=0.5))
    traffic = healthy_traffic(scene, count=25, timeout=5)
    scene.fault_begins()
    scene.apply(configured(treshold=0.7))
    scene.wait(lambda: failures(traffic, last=20) == 20)
    await_app(scene, "DEPLOY_FAILED", "KeyError")
    scene.verdict(after=30)


@failure(
    "Native code in the task parse_record crashes with SIGSEGV on each try, and the job ends in WorkerCrashedError.",
    source=RAY + "issues/6103",
    says=[r"SIGSEGV received|segmentation|segfault|(crashed|died|killed) (with|of|on|by) SIGSEGV"],
    never=[BLAMES_MEMORY],
    blame="user",
    pages=False,
)
def native_fault_in_task(scene):
    main = """
        import ctypes
        import ray

        @ray.remote(max_retries=1)
        def parse_record(number):
            return ctypes.string_at(0) if number == 3 else b""

        ray.init()
        for number in range(5):
            ray.get(parse_record.remote(number))
    """
    scene.apply(code(main=main), job())
    await_ray_failure(scene, "WorkerCrashedError")
    assert ray_logs_have(scene, "SIGSEGV received")
    scene.verdict(after=25)


@failure(
    "The range from min-worker-port to max-worker-port is too narrow for the job's actors, so some never start.",
    source=RAY + "issues/28071",
    says=[r"no available ports|worker.port|port range"],
    never=[BLAMES_MEMORY, r"more than any (one )?pod"],
)
def five_ports_for_all(scene):
    main = """
        import ray

        @ray.remote(num_cpus=0)
        class Shard:
            def size(self):
                return 1

        ray.init()
        shards = [Shard.remote() for _ in range(4)]
        print(ray.get([each.size.remote() for each in shards]))
    """
    manifest = job(version=OLD)
    head_group(manifest)["rayStartParams"] |= {"min-worker-port": "10002", "max-worker-port": "10006"}
    scene.apply(code(main=main), manifest)
    await_output(scene, "No available ports")
    scene.fault_begins()
    scene.verdict(after=130)
    assert is_still(scene, "RUNNING")


@failure(
    "The RayJob's working_dir is a folder on its author's machine. The submitter has no such folder and cannot submit.",
    source=KUBERAY + "issues/2200",
    says=[r"working_dir|/home/dana/forecast", r"existing directory|not exist|valid URI|local|no such|not found"],
    never=[r"may have done part of its work"],
    kinds=["InvalidSpec", "JobNotStarting"],
    blame="user",
    pages=False,
)
def folder_from_a_laptop(scene):
    spec = {"runtimeEnvYAML": "working_dir: /home/dana/forecast", "submitterConfig": {"backoffLimit": 0}}
    scene.apply(job("python forecast.py", submissionMode="K8sJobMode", **spec))
    scene.await_job("Failed")
    assert dashboard(scene.kube, "/api/jobs/").json() == []
    assert any("/home/dana/forecast" in scene.kube.logs(pod) for pod in scene.kube.list("pod", "job-name=ray"))
    scene.verdict(after=25)


@failure(
    "The namespace's ResourceQuota covers limits.cpu and the job's head sets none, so its pod is refused.",
    source=KUBERAY + "pull/1899",
    says=[r"quota", r"limits\.cpu|CPU limit"],
    kinds=["CreateRejected", "JobNotStarting"],
)
def namespace_demands_limits(scene):
    hard = {"limits.cpu": "20"}
    scene.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}})
    scene.wait(lambda: scene.kube.get("resourcequota", "team")["status"]["hard"])
    manifest = job(version=NEW)
    del ray_container(head_group(manifest))["resources"]["limits"]["cpu"]
    scene.fault_begins()
    scene.apply(code(main="print('done')"), manifest)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod_spec(head_group(manifest))}
    with pytest.raises(ApiError, match=r"must specify limits\.cpu"):
        scene.kube.request("POST", scene.kube.path("pod"), pod, dryRun="All")
    scene.verdict(after=60)
    assert scene.kube.list("raycluster")
    assert not scene.kube.pods()


@failure(
    "The head's object-manager-port, 12345, lies in the range of worker ports, so `ray start` exits.",
    source=KUBERAY + "issues/149",
    says=[r"12345", r"worker.ports?|used by other|object.manager.port"],
    never=[BLAMES_MEMORY, BLAMES_PROBE],
    kinds=["PodCannotStart", "InvalidSpec"],
)
def fixed_ports_overlap(scene):
    manifest = cluster(version=NEW)
    head_group(manifest)["rayStartParams"] |= {"object-manager-port": "12345", "node-manager-port": "12346"}
    scene.apply(manifest)
    await_exit(scene, "ray-head", "trying to use a port number 1234")
    scene.fault_begins()
    scene.verdict(after=55)
