"""Services whose callers get something other than Ray's status words suggest."""

from contextlib import suppress

from tests.corpus.labels import failure
from tests.corpus.shop import (
    assert_all_answered,
    await_answers,
    await_app,
    failures,
    open_shop,
    reconfigure,
    running_replicas,
    shop_config,
    steady_traffic,
)
from tests.corpus.steps import set_env
from tests.corpus.workloads import code, head_group, serve_config, service, without_rollback
from tests.support.kube import name_of
from tests.support.ray import worker_pods

SHARE = r"\d+%|all \d+"


@failure(
    "The handler raises KeyError on every request.",
    says=[r"KeyError", r"main\.py", SHARE],
    pages=True,
)
def handler_raises(scene):
    open_shop(scene, version="2.61.0")
    traffic = steady_traffic(scene, seconds=20)
    scene.fault_begins()
    scene.in_head("echo error > /tmp/mood")
    scene.wait(lambda: traffic.counts()[500] > 5)
    scene.verdict(after=50)


@failure(
    "The handler takes every request and never ends it, so callers time out.",
    says=[r"request", r"never|hang|hung|unanswered|no answer|not (end|finish|complete|answer)|timed? ?out|gave up"],
    pages=True,
    advice=["RequestsHanging"],
)
def handler_hangs(scene):
    open_shop(scene)
    traffic = steady_traffic(scene, seconds=20)
    scene.fault_begins()
    scene.in_head("echo hang > /tmp/mood")
    scene.wait(lambda: traffic.counts(last=5) == {"timeout": 5})
    scene.verdict(after=50)

    incident = scene.advice("RequestsHanging", r"Find what the replicas wait for")
    scene.in_head("rm /tmp/mood")
    await_answers(scene, traffic)
    scene.sees_it_go(incident)


@failure(
    "An edit misspells import_path. The build fails, and the old replica answers every request.",
    says=[r"No module named|ModuleNotFoundError", r"import_path|shopp", r"still (serv|answer)|succeeded|no request"],
    never=[r"stopped serving"],
    pages=False,
    advice=["ServeAppFailed"],
)
def import_path_misspelt(scene):
    open_shop(scene, without_rollback(service(version="2.61.0")))
    traffic = steady_traffic(scene, timeout=30)
    scene.fault_begins()
    reconfigure(scene, shop_config("shopp:app"))
    await_app(scene, "DEPLOY_FAILED", "shopp")
    scene.verdict(after=40)
    assert_all_answered(traffic)

    incident = scene.advice("ServeAppFailed", r"(?i)revert")
    reconfigure(scene, shop_config())
    await_app(scene, "RUNNING")
    await_answers(scene, traffic)
    scene.sees_it_go(incident)


@failure(
    "After an edit that failed harmlessly, another makes the constructor raise, and no replica is left.",
    says=[r"RuntimeError|the model file is missing", r"constructor|__init__|start"],
    pages=True,
)
def constructor_raises_after_a_failed_edit(scene):
    open_shop(scene, without_rollback(service()))
    traffic = steady_traffic(scene, seconds=10)
    reconfigure(scene, shop_config("shopp:app"))
    await_app(scene, "DEPLOY_FAILED", "shopp")
    answered = traffic.counts()[200]
    scene.wait(lambda: traffic.counts()[200] > answered + 30)
    scene.fault_begins()
    reconfigure(scene, shop_config(BROKEN=1))
    await_app(scene, "DEPLOY_FAILED", "the model file is missing")
    scene.wait(lambda: failures(traffic) > 10 and 200 not in traffic.counts(last=10))
    scene.verdict(after=30)


@failure(
    "Ray kills a replica for memory, and the app recovers. Later an edit makes the constructor raise.",
    says=[r"RuntimeError|the model file is missing", r"\A(?![\s\S]*(out of memory|low on memory|memory monitor))"],
    kinds=["OutOfMemory"],
    pages=True,
)
def new_fault_after_a_memory_kill(scene):
    set_env(head_group(manifest := service()), RAY_memory_usage_threshold=0.5)
    open_shop(scene, without_rollback(manifest))
    first = scene.call("/?pid").text
    with suppress(OSError):
        scene.call("/?cache=2000", timeout=60)
    scene.wait(lambda: scene.in_head("grep -ih 'memory pressure' /tmp/ray/session_latest/logs/raylet.out"))
    scene.wait(lambda: (reply := scene.call("/?pid")).status == 200 and reply.text != first)
    await_app(scene, "RUNNING")
    traffic = steady_traffic(scene, seconds=30)
    scene.fault_begins()
    reconfigure(scene, shop_config(BROKEN=1))
    await_app(scene, "DEPLOY_FAILED", "the model file is missing")
    scene.wait(lambda: failures(traffic) > 10)
    scene.verdict(after=30)


@failure(
    "Someone deletes the worker that holds the only replica, and requests time out until the next one runs.",
    says=[r"worker", r"deleted", r"requests?\b"],
    kinds=["UngracefulDisruption"],
    pages=True,
    advice=["UngracefulDisruption"],
)
def serving_worker_deleted(scene):
    head_group(manifest := service(workers=1))["rayStartParams"]["num-cpus"] = "0"
    open_shop(scene, manifest)
    traffic, replicas = steady_traffic(scene), running_replicas(scene)
    scene.fault_begins()
    scene.kube.delete("pod", name_of(worker_pods(scene.kube)[0]))
    scene.wait(lambda: failures(traffic) > 3)
    scene.wait(lambda: running_replicas(scene) - replicas)
    await_answers(scene, traffic)
    scene.verdict(after=25)

    scene.sees_it_go(scene.advice("UngracefulDisruption", r"^Wait", or_ended=True))


SCORER = """
    import pathlib
    from ray import serve
    from ray.serve.generated.serve_pb2 import UserDefinedResponse

    @serve.deployment(ray_actor_options={"num_cpus": 0.1})
    class Scorer:
        def __call__(self, message):
            weights = [] if pathlib.Path("/tmp/empty").exists() else [1, 3]
            return UserDefinedResponse(num_x2=sum(weights) // len(weights))

    app = Scorer.bind()
"""
GRPC_CALLER = """
    import time, grpc

    call = grpc.insecure_channel("localhost:9000").unary_unary("/ray.serve.UserDefinedService/__call__")
    while True:
        try:
            call(b"", timeout=5)
            print("OK", flush=True)
        except grpc.RpcError as error:
            print(error.code().name, flush=True)
        time.sleep(0.3)
"""


@failure(
    "The handler of a gRPC app raises ZeroDivisionError on every call.",
    says=[r"ZeroDivisionError", SHARE],
    pages=True,
    advice=["RequestsFailing"],
)
def grpc_handler_raises(scene):
    servicer = "ray.serve.generated.serve_pb2_grpc.add_UserDefinedServiceServicer_to_server"
    config = serve_config(options={"grpc_options": {"port": 9000, "grpc_servicer_functions": [servicer]}})
    scene.apply(code(main=SCORER, caller=GRPC_CALLER), service(config))
    await_app(scene, "RUNNING")
    scene.in_head("nohup python /apps/caller.py >/tmp/outcomes 2>&1 &")
    scene.wait(lambda: scene.in_head("sleep 5; cat /tmp/outcomes").count("OK") > 45)
    scene.fault_begins()
    scene.in_head("touch /tmp/empty")
    scene.wait(lambda: scene.in_head("sleep 3; cat /tmp/outcomes").count("INTERNAL") > 5)
    scene.verdict(after=45)

    incident = scene.advice("RequestsFailing", r"Fix what the exception names")
    scene.in_head("rm /tmp/empty")
    scene.sees_it_go(incident)
    assert set(scene.in_head("tail /tmp/outcomes").split()) == {"OK"}
