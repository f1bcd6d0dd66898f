"""Real Ray: from killing a head until its app is RUNNING again."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

import yaml

from bench.operators import TUNED
from bench.stage import Bench, Stage
from rayledger_proto.base import Json
from tests.support import http, node
from tests.support.kube import is_ready, name_of
from tests.support.manifests import RAY_VERSION, app_code, ray_service, serve_config
from tests.support.ray import head_pod, kill_gcs, token_header
from tests.support.stand_ins import APPLICATIONS
from tests.support.waiting import eventually

SCRIPT = "a script"
POLL_SECONDS = 0.1
PATIENCE = 300


async def run(bench: Bench) -> None:
    node.load_image(RAY_VERSION)
    for _ in range(bench.runs):
        # With one service, tuning KubeRay changes nothing.
        for name in (SCRIPT, *(each for each in bench.contenders if each != TUNED)):
            # A new pod each time, since the kubelet waits before a container's second restart.
            async with bench.stage(f"heal {name}") as stage:
                if name == SCRIPT:
                    with stage.operator():
                        deploy(stage)
                with nullcontext() if name == SCRIPT else stage.operator(name):
                    deploy(stage)
                    bench.figures.add(name, 0, measure(stage, resend=name == SCRIPT))


def deploy(stage: Stage) -> None:
    stage.kube.apply(app_code("hello"), service())
    eventually(lambda: is_ready(stage.kube.get("rayservice", "ray")), PATIENCE, interval=1)
    time.sleep(3)


def service() -> Json:
    """With a token from the operator, which this Ray demands of any KubeRay user."""
    manifest: Json = ray_service()
    manifest["spec"]["rayClusterConfig"]["authOptions"] = {"mode": "token"}
    return manifest


def measure(stage: Stage, *, resend: bool) -> dict[str, float]:
    head = head_pod(stage.kube)
    base = f"http://{head['status']['podIP']}:8265"
    ask = partial(http.request, headers=token_header(stage.kube, head), timeout=60)
    session = ask(f"{base}/api/version").json()["session_name"]
    kill_gcs(stage.kube, head=head)
    killed = time.monotonic()
    answering = when(lambda: ask(f"{base}/api/version").json()["session_name"] != session)
    if resend:
        when(lambda: ask(base + APPLICATIONS, "PUT", yaml.safe_load(serve_config("hello"))).status == 200)
    running = when(lambda: ask(base + APPLICATIONS).json()["applications"]["hello"]["status"] == "RUNNING")
    assert name_of(head_pod(stage.kube)) == name_of(head), "the head was replaced, not restarted"
    return {"Killed until RUNNING, s": running - killed, "Since the dashboard answered, s": running - answering}


def when(check: Callable[[], bool]) -> float:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OSError, LookupError, ValueError):
            if check():
                return time.monotonic()
        time.sleep(POLL_SECONDS)
    raise TimeoutError("the app did not come back")
