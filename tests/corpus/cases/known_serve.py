"""Services that lose their apps, their routes or their replicas."""

import time

import yaml

from tests.corpus.labels import failure
from tests.corpus.shop import (
    SHOP,
    assert_all_answered,
    await_answers,
    await_app,
    failures,
    open_shop,
    running_replicas,
    shop_config,
    steady_traffic,
)
from tests.corpus.steps import head_container, run_command
from tests.corpus.workloads import code, head_group, pod_spec, ray_container, service
from tests.support.kube import name_of
from tests.support.manifests import SLEEPER
from tests.support.ray import dashboard, head_pod, kill_gcs, serve_apps

APPLICATIONS = "/api/serve/applications/"
ORDERS = """
    import pathlib, time
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 0.1}, health_check_period_s=2)
    class Orders:
        def __init__(self):
            self.born = time.monotonic()

        def check_health(self):
            if time.monotonic() - self.born > 15 and not pathlib.Path("/tmp/renewing").exists():
                raise RuntimeError("the database session has expired")

        def __call__(self):
            return "hello"

    app = Orders.bind()
"""


@failure(
    "The only replica's check_health raises soon after each start, so Serve replaces it again and again.",
    source="https://github.com/ray-project/ray/issues/53742",
    says=[r"health check", r"Orders", r"database session has expired|RuntimeError", r"\d+ (times|replicas)"],
    kinds=["ReplicasRestarting"],
    advice=["ReplicasRestarting"],
)
def health_check_loop(scene):
    scene.apply(code(main=ORDERS), service(version="2.61.0"))
    await_app(scene, "RUNNING")
    replicas = set()
    scene.wait(lambda: replicas.update(running_replicas(scene)) or len(replicas) >= 4)
    scene.verdict(after=10)

    incident = scene.advice("ReplicasRestarting", r"(?i)check")
    scene.in_head("touch /tmp/renewing")
    scene.sees_it_go(incident, timeout=420)
    assert scene.call().status == 200


@failure(
    "The head declares its serve port as 9000, and Serve listens on 8000, so no pod counts as serving.",
    source="https://github.com/ray-project/kuberay/issues/570",
    says=[r"8000", r"9000", r"http_options"],
    kinds=["ServePortMismatch", "ServiceMisrouted"],
    advice=["ServePortMismatch"],
)
def serve_port_differs(scene):
    manifest = service()
    ports = {"gcs-server": 6379, "dashboard": 8265, "serve": 9000}
    declared = [{"name": name, "containerPort": port} for name, port in ports.items()]
    ray_container(head_group(manifest))["ports"] = declared
    scene.apply(code(main=SHOP), manifest)
    await_app(scene, "RUNNING")
    assert scene.kube.http(f"pod/{name_of(head_pod(scene.kube))}", 8000).status == 200
    scene.verdict(after=60)
    assert not scene.kube.find("service", "ray-serve-svc")

    incident = scene.advice("ServePortMismatch", r"containerPort named `serve` to 8000")
    declared[-1]["containerPort"] = 8000
    scene.kube.patch("rayservice", "ray", {"spec": manifest["spec"]})
    scene.await_serving()
    scene.sees_it_go(incident)


@failure(
    "An edit to spec.serveService sends the Service to port 8001, where nothing listens.",
    says=[r"ray-serve-svc", r"8001", r"8000"],
    kinds=["ServiceMisrouted", "ServePortMismatch"],
    pages=True,
    advice=["ServiceMisrouted"],
)
def service_sends_to_another_port(scene):
    def send_to(port):
        ports = [{"name": "serve", "port": 8000, "targetPort": port}]
        scene.kube.patch("rayservice", "ray", {"spec": {"serveService": {"spec": {"ports": ports}}}})

    open_shop(scene, version="2.9.3")
    traffic = steady_traffic(scene)
    scene.fault_begins()
    send_to(8001)
    scene.wait(lambda: traffic.counts(last=5) == {"no answer": 5})
    scene.verdict(after=45)

    incident = scene.advice("ServiceMisrouted", r"ports?\b")
    send_to(8000)
    await_answers(scene, traffic)
    scene.sees_it_go(incident)


@failure(
    "gcs_server is killed, and the head restarts with no state. The operator sends the Serve config again.",
    says=[r"head", r"state|fault tolerance", r"gcs_server|exited with code 1"],
    kinds=["HeadStateLost"],
    pages=True,
    advice=["HeadStateLost"],
)
def gcs_killed(scene):
    open_shop(scene)
    traffic = steady_traffic(scene)
    scene.fault_begins()
    kill_gcs(scene.kube)
    scene.wait(lambda: head_container(scene)["restartCount"] == 1 and failures(traffic) > 10)
    await_app(scene, "RUNNING")
    await_answers(scene, traffic)
    scene.verdict(after=20)

    scene.sees_it_go(scene.advice("HeadStateLost", r"^Wait", or_ended=True))


@failure(
    "gcs_server is killed, and the service is deleted within seconds. The head's log has only its start-up lines.",
    says=[r"head", r"exited|restart|died|gcs_server|not answer", r"\A(?![\s\S]*(firewall|\bINFO\b))"],
    never=[r"firewall"],
    kinds=["HeadStateLost"],
)
def gcs_killed_and_service_deleted(scene):
    open_shop(scene)
    traffic = steady_traffic(scene)
    scene.fault_begins()
    kill_gcs(scene.kube)
    scene.wait(lambda: "running" not in (status := head_container(scene))["state"] or status["restartCount"])
    time.sleep(2)
    scene.kube.delete("rayservice", "ray")
    scene.wait(lambda: not scene.kube.list("pod") and failures(traffic))
    scene.verdict(after=10)


@failure(
    "Someone sends Ray a config without the app, which deletes it. The operator sends its own again.",
    says=[r"\bapp\b", r"missing|lacks|delet|removed|no longer|gone"],
    kinds=["ServeAppsMissing"],
    advice=["ServeAppsMissing"],
)
def app_removed_through_the_dashboard(scene):
    open_shop(scene, service(shop_config(IMPORT_SECONDS=10), version="2.9.3"))
    traffic = steady_traffic(scene)
    scene.fault_begins()
    assert dashboard(scene.kube, APPLICATIONS, "PUT", {"applications": []}).status == 200
    scene.wait(lambda: failures(traffic) > 5)
    await_app(scene, "RUNNING")
    await_answers(scene, traffic)
    scene.verdict(after=15)

    scene.sees_it_go(scene.advice("ServeAppsMissing", r"^Wait", or_ended=True))


@failure(
    "A script sends the Serve config every few seconds, and each time Ray cancels the app's slow build.",
    says=[r"again|restart|repeated|resen", r"config", r"build|deploy"],
    kinds=["ServeDeployLoop"],
    advice=["ServeDeployLoop"],
)
def config_sent_again_and_again(scene):
    config = shop_config(IMPORT_SECONDS=15)
    scene.apply(code(main=SHOP), service(config, version="2.9.3"))
    await_app(scene, "DEPLOYING")
    scene.fault_begins()
    script = scene.traffic(
        rate=0.15, send=lambda: dashboard(scene.kube, APPLICATIONS, "PUT", yaml.safe_load(config)).status
    )
    scene.wait(lambda: script.counts()[200] >= 7)
    assert not serve_apps(scene.kube)["app"]["deployments"]
    scene.verdict(after=5)

    incident = scene.advice("ServeDeployLoop", r"stop it")
    assert "PUT" in run_command(incident)
    script.stop()
    scene.await_serving()
    scene.sees_it_go(incident)


@failure(
    "A release adds an init container that never ends, so the new cluster never starts. The old one serves.",
    says=[r"rollout|new cluster", r"fetch-model"],
    kinds=["PodCannotStart"],
    pages=False,
    advice=["UpgradeStalled"],
)
def release_waits_in_init(scene):
    manifest = service(version="2.9.3")
    manifest["metadata"]["annotations"] = {"rayledger.io/upgrade-deadline": "40s"}
    open_shop(scene, manifest)
    traffic, pod = steady_traffic(scene, seconds=5, timeout=30), pod_spec(head_group(manifest))
    scene.fault_begins()
    pod["initContainers"] = [{"name": "fetch-model", "image": SLEEPER, "command": ["sleep", "infinity"]}]
    scene.apply(manifest)
    scene.wait(lambda: len(scene.kube.list("raycluster")) == 2)
    scene.verdict(after=55)
    assert_all_answered(traffic)

    incident = scene.advice("UpgradeStalled", r"(?i)revert the edit")
    del pod["initContainers"]
    scene.apply(manifest)
    scene.wait(lambda: len(scene.kube.list("raycluster")) == 1)
    scene.sees_it_go(incident)
    assert_all_answered(traffic)
