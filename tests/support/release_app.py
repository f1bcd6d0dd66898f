"""A Serve app for trying releases. It can be good, fail to start, or fail a share of its requests."""

import yaml

from tests.support.manifests import RAY_VERSION, ray_service

APP_NAME = "shop"
START_ERROR = "the model's weights are missing"
SOURCE = f"""\
import asyncio
import inspect
import os
import random
import time

from ray import serve
from starlette.responses import PlainTextResponse, StreamingResponse


class Reply:
    def __init__(self, release, errors, starts):
        if not starts:
            raise RuntimeError({START_ERROR!r})
        self.release, self.errors = release, errors

    def reconfigure(self, config):
        self.release, self.errors = config["release"], config["errors"]

    async def __call__(self, request):
        headers = {{"x-release": self.release, "x-cluster": os.environ["RAY_CLUSTER_NAME"]}}
        if random.random() < self.errors:
            return PlainTextResponse("the model failed", 500, headers)
        if "stream" in request.query_params:
            return StreamingResponse(lines(float(request.query_params["stream"])), 200, headers)
        await asyncio.sleep(float(request.query_params.get("hold", 0)))
        return PlainTextResponse(self.release, 200, headers)


async def lines(seconds):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        yield "more\\n"
        await asyncio.sleep(min(1, left))
    yield "end\\n"


def build(args):
    known = inspect.signature(serve.deployment).parameters
    limit = "max_ongoing_requests" if "max_ongoing_requests" in known else "max_concurrent_queries"
    deployment = serve.deployment(name="reply", ray_actor_options={{"num_cpus": 0.1}}, **{{limit: 100}})(Reply)
    return deployment.bind(args.get("release", ""), args.get("errors", 0), args.get("starts", True))
"""


def release_code():
    """The ConfigMap that every Ray pod mounts."""
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "apps"}, "data": {"app_release.py": SOURCE}}


def release_config(release, *, errors=0, starts=True, restart=True, **deployment):
    """A `serveConfigV2` that serves the app at /. `errors` is the share of requests that it answers with 500.

    Ray replaces the replicas between two such configs, unless both have `restart=False`, which uses `user_config`.
    `deployment` is options such as `num_replicas`.
    """
    settings = {"release": release, "errors": errors}
    args = (settings if restart else {}) | ({} if starts else {"starts": False})
    options = deployment | ({} if restart else {"user_config": settings})
    application = {"name": APP_NAME, "import_path": "app_release:build", "route_prefix": "/", "args": args}
    if options:
        application["deployments"] = [{"name": "reply", **options}]
    return yaml.safe_dump({"applications": [application]})


def release_service(release, *, cluster="1", version=RAY_VERSION, workers=0, quick_probes=True, **config):
    """Apply it with `release_code()`. Another `cluster` changes the head's template, and so needs a new cluster.

    Unlike those of `ray_service`, its pods have no grace period of their own.
    """
    manifest = ray_service(version=version, workers=workers, quick_probes=quick_probes)
    manifest["spec"]["serveConfigV2"] = release_config(release, **config)
    spec = manifest["spec"]["rayClusterConfig"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        del group["template"]["spec"]["terminationGracePeriodSeconds"]
    spec["headGroupSpec"]["template"]["spec"]["containers"][0]["env"].append({"name": "BUILD", "value": cluster})
    if version == RAY_VERSION:
        # This Ray demands a token, which KubeRay makes only when asked.
        spec["authOptions"] = {"mode": "token"}
    return manifest
