"""`make demo`: a RayService loses its head and gets a bad release. Shows both recoveries, and the ledger of them."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

CHECKOUT = Path(__file__).resolve().parent.parent
CLUSTER = str(CHECKOUT / "dev/cluster")
RAYLEDGER = str(Path(sys.executable).with_name("rayledger"))
RAY = "2.61.0"
SERVICE = "rayservice/hello"
START_SECONDS = 900
"""Pulling Ray's image can take minutes."""
BAD_CODE = """\
from ray import serve


@serve.deployment(name="hello", ray_actor_options={"num_cpus": 0.1})
class Hello:
    def __init__(self):
        self.greeting = open("/models/greeting.txt").read()

    def __call__(self):
        return self.greeting


app = Hello.bind()
"""


class Failed(Exception):
    pass


def step(text: str) -> None:
    print(f"\n\x1b[1m== {text}\x1b[0m" if sys.stdout.isatty() else f"\n== {text}", flush=True)


def installed(component: str) -> str:
    return subprocess.run(
        [CHECKOUT / "dev/install", component], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


class Demo:
    def __init__(self, context: str, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.namespace = f"rayledger-demo-{secrets.token_hex(3)}"
        self.scope = ["-n", self.namespace, *(["--context", context] if context else [])]
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rayledger-demo-")))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    def kubectl(self, *arguments: str, stdin: str = "", check: bool = True) -> str:
        done = subprocess.run(["kubectl", *self.scope, *arguments], input=stdin, capture_output=True, text=True)
        if check and done.returncode:
            raise Failed(f"kubectl {arguments[0]} failed: {done.stderr.strip().splitlines()[-1]}")
        return done.stdout

    def prepare(self) -> None:
        if not self.kubectl("get", "crd", "rayclusters.ray.io", "--ignore-not-found"):
            crds = subprocess.run([RAYLEDGER, "crds"], capture_output=True, text=True, check=True).stdout
            self.kubectl("create", "-f", "-", stdin=crds)
            self.cleanup.callback(self.kubectl, "delete", "-f", "-", "--timeout=60s", stdin=crds, check=False)
            self.kubectl("wait", "--for=condition=Established", "-f", "-", stdin=crds)
            print("installed rayledger's CRDs")
        self.kubectl("create", "namespace", self.namespace)
        self.cleanup.callback(self.kubectl, "delete", "namespace", self.namespace, "--wait=false", check=False)
        print(f"made the namespace {self.namespace}")

    def start_rayledger(self) -> str:
        """Returns the mode that it runs in."""
        refusal = self._start("--mode", "manage")
        if refusal is None:
            return "manage"
        if "--watch-namespace" not in refusal:
            raise Failed(refusal)
        print("KubeRay runs on this cluster, so it will do the healing while rayledger observes")
        if refusal := self._start("--mode", "observe", "--read-tokens"):
            raise Failed(refusal)
        return "observe"

    def _start(self, *flags: str) -> str | None:
        log = self.folder / "rayledger.log"
        command = [RAYLEDGER, "run", *flags, *self.scope, "--data-dir", str(self.folder), "--listen", self.address]
        with log.open("w") as output:
            # Out of Ctrl-C's reach: it is needed to delete the service.
            process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.terminate)
        for _ in range(300):
            if process.poll() is not None:
                return log.read_text().strip().splitlines()[-1]
            try:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    f"http://{self.address}/readyz", timeout=2
                )
            except OSError:
                time.sleep(0.2)
            else:
                print(f"rayledger run {' '.join(flags)} is ready")
                return None
        return f"rayledger did not become ready:\n{log.read_text()}"

    def deploy(self, mode: str) -> None:
        code, service = yaml.safe_load_all((CHECKOUT / "examples/rayservice.yaml").read_text())
        code["data"]["hello_v2.py"] = BAD_CODE
        if mode == "observe":
            # KubeRay supplies the token that this Ray demands only when asked.
            service["spec"]["rayClusterConfig"]["authOptions"] = {"mode": "token"}
        self.cleanup.callback(self.kubectl, "delete", SERVICE, "--timeout=60s", check=False)
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all([code, service]))

    def ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [RAYLEDGER, *arguments, "--server", f"http://{self.address}", "-n", self.namespace]
        return subprocess.run(command, capture_output=True, text=True)

    def show(self, *arguments: str) -> None:
        step(f"rayledger {' '.join(arguments)}")
        done = self.ask(*arguments)
        print(done.stdout + done.stderr, end="", flush=True)
        if done.returncode:
            raise Failed(f"rayledger {arguments[0]} exited with {done.returncode}")

    def release_bad_code(self) -> None:
        config = self.kubectl("get", SERVICE, "-o", "jsonpath={.spec.serveConfigV2}")
        patch = {"spec": {"serveConfigV2": config.replace("hello:app", "hello_v2:app")}}
        self.kubectl("patch", SERVICE, "--type", "merge", "-p", json.dumps(patch))
        print("changed the app's import_path to hello_v2:app, whose constructor reads a file that is not there")

    def rollout(self, verb: str, *flags: str, expected: int = 0) -> None:
        """Its output is not held back, since `status` shows progress."""
        step(f"rayledger rollout {verb} {SERVICE}")
        command = [RAYLEDGER, "rollout", verb, SERVICE, *flags, *self.scope, "--server", f"http://{self.address}"]
        status = subprocess.run(command).returncode
        if status != expected:
            raise Failed(f"rayledger rollout {verb} exited with {status}")
        if status:
            print(f"it exited with {status}, which would stop a pipeline", flush=True)

    def follow(self, until: Callable[[], Any], seconds: int) -> None:
        """Prints what Kubernetes says of the head and the app, whenever that changes."""
        started, last = time.monotonic(), ""
        while not until():
            if (state := self._state()) != last:
                print(f"{time.monotonic() - started:5.0f} s  {(last := state)}", flush=True)
            if time.monotonic() - started > seconds:
                raise Failed(f"gave up after {seconds} s.\n{self.ask('why', SERVICE).stdout}")
            time.sleep(1)
        print(f"{time.monotonic() - started:5.0f} s  {self._state()}", flush=True)

    def _head(self) -> dict[str, Any]:
        pods = json.loads(self.kubectl("get", "pods", "-l", "ray.io/node-type=head", "-o", "json"))["items"]
        return dict(pods[0]) if pods else {}

    def restarts(self) -> int:
        return sum(each["restartCount"] for each in self._head().get("status", {}).get("containerStatuses", ()))

    def _state(self) -> str:
        status = json.loads(self.kubectl("get", SERVICE, "-o", "json")).get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        doing = conditions.get("Stalled") or conditions.get("Reconciling") or conditions.get("Ready") or {}
        if doing.get("type") == "Ready" and doing["status"] == "True":
            return "ready"
        return f"{doing.get('message') or doing.get('reason') or 'waiting for the operator'}"

    def answer(self) -> str:
        """Asked through the API server, which works from anywhere."""
        path = f"/api/v1/namespaces/{self.namespace}/services/hello-serve-svc:8000/proxy/"
        return self.kubectl("get", "--raw", path, "--request-timeout=5s", check=False)

    def kill_head(self) -> None:
        name = self._head()["metadata"]["name"]
        self.kubectl("exec", name, "--", "sh", "-c", "kill -KILL $(pgrep -x gcs_server)")
        print(f"killed gcs_server in {name}")


def run(context: str) -> None:
    with ExitStack() as cleanup:
        demo = Demo(context, cleanup)
        try:
            step("Starting rayledger")
            demo.prepare()
            mode = demo.start_rayledger()
            step("Deploying examples/rayservice.yaml")
            demo.deploy(mode)
            demo.follow(demo.answer, START_SECONDS)
            print(f"the service answers: {demo.answer()}")
            step("Killing its head, which takes Serve's state with it")
            demo.kill_head()
            demo.follow(lambda: demo.restarts() and demo.answer(), 300)
            print(f"the service answers again: {demo.answer()}")
            if mode == "manage":
                step("Releasing a change that cannot start")
                demo.release_bad_code()
                demo.rollout("status", "--timeout", "5m", expected=1)
                step("The last good revision serves, though the spec still names the bad one")
                demo.follow(demo.answer, 300)
                print(f"the service answers: {demo.answer()}")
            else:
                print("no bad release follows, since KubeRay would not take it back")
            time.sleep(2)
            demo.rollout("history")
            demo.show("timeline", SERVICE)
            demo.show("incidents")
            demo.show("replay")
        finally:
            step("Cleaning up")


def main() -> None:
    context = os.environ.get("CONTEXT", "")
    if context or "--inside" in sys.argv:
        os.environ["PATH"] += os.pathsep + installed("nats")
        if not shutil.which("kubectl"):
            os.environ["PATH"] += os.pathsep + installed("kubernetes")
        run(context)
        return
    if subprocess.run([CLUSTER, "check"]).returncode:
        raise Failed("no throwaway cluster can be started here; use one of yours with `make demo CONTEXT=name`")
    if "--cluster-is-up" in sys.argv:
        subprocess.run([CLUSTER, "image", RAY], check=True)
        os.execv(CLUSTER, [CLUSTER, "exec", sys.executable, __file__, "--inside"])
    step(f"Starting a throwaway Kubernetes cluster with Ray {RAY} (the first time takes a few minutes)")
    subprocess.run([CLUSTER, "build", RAY], check=True, stdout=subprocess.DEVNULL)
    os.execv(CLUSTER, [CLUSTER, "with", sys.executable, __file__, "--cluster-is-up"])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (Failed, subprocess.CalledProcessError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
