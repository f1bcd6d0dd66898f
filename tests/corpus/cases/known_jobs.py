"""Jobs that fail, wait for ever, or leave something behind."""

from tests.corpus.labels import failure
from tests.corpus.steps import create_again, set_env
from tests.corpus.workloads import QUICK_RAY, cluster_spec, code, head_group, job, pod_spec, ray_container, worker_group
from tests.support.jobs import job_status, submitter_pods
from tests.support.kube import is_ready
from tests.support.manifests import SLEEPER
from tests.support.node import image_name
from tests.support.ray import dashboard, head_pod, worker_pods

OWN_CODE = r"job's own code"


def driver_output(scene):
    return dashboard(scene.kube, f"/api/jobs/{job_status(scene.kube, 'ray')['jobId']}/logs").json()["logs"]


@failure(
    "The kernel kills a job's driver when the head's container reaches its memory limit.",
    says=[r"out of memory|\bOOM|memory limit", r"1536Mi|1\.5 ?Gi"],
    never=[OWN_CODE],
    kinds=["OutOfMemory"],
    pages=False,
)
def driver_killed_for_memory(scene):
    main = """
        import time

        rows = []
        for _ in range(40):
            rows.append(b"x" * 100_000_000)
            time.sleep(0.5)
    """
    head = head_group(manifest := job())
    ray_container(head)["resources"]["limits"]["memory"] = "1536Mi"
    set_env(head, RAY_memory_monitor_refresh_ms=0)
    scene.apply(code(main=main), manifest)
    message = scene.await_job("Failed")["message"]
    assert "code -9" in message or "code 137" in message, message
    scene.verdict(after=20)


@failure(
    "The head runs as an arbitrary UID, which may not write under /home/ray, where the job puts its results.",
    source="https://github.com/ray-project/ray/issues/30959",
    says=[r"PermissionError|Permission denied", r"1000680000", r"/home/ray"],
    never=[OWN_CODE],
    pages=False,
    advice=["JobFailed"],
)
def random_uid(scene):
    main = """
        from pathlib import Path

        Path("/home/ray/results").mkdir(parents=True, exist_ok=True)
    """
    head = head_group(manifest := job())
    pod_spec(head)["securityContext"] = {"runAsUser": 1000680000, "runAsGroup": 0}
    scene.apply(code(main=main), manifest)
    scene.await_job("Failed")
    assert "PermissionError" in driver_output(scene)
    scene.verdict(after=15)

    incident = scene.advice("JobFailed", r"Mount a writable volume.*at the folder that it writes to")
    pod_spec(head)["volumes"].append({"name": "results", "emptyDir": {}})
    ray_container(head)["volumeMounts"].append({"name": "results", "mountPath": "/home/ray/results"})
    create_again(scene, manifest)
    scene.await_job("SUCCEEDED")
    scene.sees_it_go(incident)


@failure(
    "A sidecar holds port 52365, so Ray's dashboard agent cannot listen. The operator's probe rightly fails.",
    source="https://github.com/ray-project/ray/issues/55638",
    says=[r"agent", r"52365", r"dashboard-agent-listen-port|holds? (the|that) port|in use"],
    never=[r"faulty probe|probe is at fault|correct the probe"],
    kinds=["AgentUnavailable", "JobNotStarting"],
    pages=False,
    advice=["AgentUnavailable"],
)
def agent_port_taken(scene):
    hold = "import socket, time; s = socket.socket(); s.bind(('', 52365)); time.sleep(86400)"
    head = head_group(manifest := job("echo done", version="2.61.0", quick_probes=False))
    sidecar = {"name": "exporter", "image": image_name("2.61.0"), "restartPolicy": "Always"}
    pod_spec(head)["initContainers"] = [sidecar | {"command": ["python", "-c", hold]}]
    scene.apply(manifest)
    scene.wait(lambda: dashboard(scene.kube, "/api/version").status == 200)
    scene.wait(
        lambda: scene.in_head("sleep 5; grep -i 'already in use' /tmp/ray/session_latest/logs/dashboard_agent.log")
    )
    scene.verdict(after=70)
    assert not is_ready(head_pod(scene.kube))

    incident = scene.advice("AgentUnavailable", r"dashboard-agent-listen-port")
    head["rayStartParams"]["dashboard-agent-listen-port"] = "52366"
    create_again(scene, manifest)
    scene.await_job("SUCCEEDED")
    scene.sees_it_go(incident)


@failure(
    "A job waits for a placement group of four GPU bundles. The cluster has two GPUs, and cannot grow.",
    source="https://github.com/ray-project/kuberay/issues/3414",
    says=[r"placement group", r"4 GPU", r"\b2\b"],
    kinds=["InfeasibleDemand"],
    pages=False,
    advice=["InfeasibleDemand"],
)
def gang_too_big(scene):
    main = """
        import ray
        from ray.util.placement_group import placement_group

        ray.init()
        ray.get(placement_group([{"GPU": 1}] * 4, strategy="PACK").ready())
    """
    manifest = job(version="2.61.0")
    head_group(manifest)["rayStartParams"]["num-gpus"] = "2"
    [group] = cluster_spec(manifest).pop("workerGroupSpecs")
    scene.apply(code(main=main), manifest)
    cluster = scene.await_job("RUNNING")["rayClusterName"]
    scene.wait(lambda: '"PENDING"' in dashboard(scene.kube, "/api/v0/placement_groups").text)
    scene.fault_begins()
    scene.verdict(after=60)

    incident = scene.advice("InfeasibleDemand", r"give the cluster a worker group")
    group["replicas"], group["rayStartParams"]["num-gpus"] = 1, "2"
    scene.kube.patch("raycluster", cluster, {"spec": {"workerGroupSpecs": [group]}})
    scene.await_job("SUCCEEDED")
    scene.sees_it_go(incident)


@failure(
    "A driver keeps the result of a finished task, so the autoscaler keeps the idle worker that holds it.",
    source="https://github.com/ray-project/ray/issues/27985",
    says=[r"worker", r"object", r"driver|refer"],
    kinds=["ScaleDownBlocked"],
    pages=False,
    advice=["ScaleDownBlocked"],
)
def object_keeps_a_worker(scene):
    main = """
        import os, time, ray

        @ray.remote
        def table():
            return b"x" * 20_000_000

        kept = table.remote()
        ray.wait([kept], fetch_local=False)
        print("the task is done", flush=True)
        while not os.path.exists("/tmp/drop"):
            time.sleep(1)
        del kept
        time.sleep(3600)
    """
    manifest = job(version="2.61.0")
    autoscaling = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": 20}}
    cluster_spec(manifest).update(autoscaling)
    head_group(manifest)["rayStartParams"]["num-cpus"] = "0"
    worker_group(manifest)["maxReplicas"] = 1
    scene.apply(code(main=main), manifest)
    scene.await_job("RUNNING")
    scene.wait(lambda: "the task is done" in driver_output(scene))
    scene.verdict(after=120)
    assert worker_pods(scene.kube)

    incident = scene.advice("ScaleDownBlocked", r"(?i)drop")
    scene.in_head("touch /tmp/drop")
    scene.wait(lambda: not worker_pods(scene.kube))
    scene.sees_it_go(incident)


@failure(
    "A second container in submitterPodTemplate never ends, so the submitter's pod outlives a job that succeeded.",
    source="https://github.com/ray-project/kuberay/issues/2359",
    says=[r"\bmesh\b", r"submitter"],
    kinds=["SubmitterStillRunning", "CleanupStuck"],
    pages=False,
    advice=["SubmitterStillRunning"],
)
def submitter_never_exits(scene):
    containers = [
        {"name": "submitter", "image": image_name(QUICK_RAY)},
        {"name": "mesh", "image": SLEEPER, "command": ["sleep", "3600"]},
    ]
    pod = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": containers}
    scene.apply(
        job("echo done", submissionMode="K8sJobMode", shutdownAfterJobFinishes=True, submitterPodTemplate={"spec": pod})
    )
    scene.await_job("Complete")
    scene.verdict(after=75)
    assert [each["status"]["phase"] for each in submitter_pods(scene.kube, "ray")] == ["Running"]

    incident = scene.advice("SubmitterStillRunning", r"(?i)delete (the )?job")
    scene.kube.kubectl("delete", "job", "ray")
    scene.wait(lambda: not scene.kube.list("pod"))
    scene.sees_it_go(incident)
    assert job_status(scene.kube, "ray")["jobDeploymentStatus"] == "Complete"


@failure(
    "The submitter's memory limit is too small to import Ray, so the kernel kills it before it submits the job.",
    says=[r"submitter", r"out of memory|OOMKilled", r"submitterPodTemplate"],
    never=[OWN_CODE, r"part of its work"],
    kinds=["JobNotStarting", "OutOfMemory"],
    pages=False,
    advice=["JobNotStarting"],
)
def submitter_killed_for_memory(scene):
    def limited_to(memory):
        container = {"name": "submitter", "image": image_name("2.9.3"), "resources": {"limits": {"memory": memory}}}
        template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
        submitter = {"submitterPodTemplate": template, "submitterConfig": {"backoffLimit": 10}}
        return job("echo done", version="2.9.3", submissionMode="K8sJobMode", **submitter)

    scene.apply(limited_to("32Mi"))
    scene.wait(lambda: sum("OOMKilled" in str(pod["status"]) for pod in submitter_pods(scene.kube, "ray")) >= 2)
    scene.verdict(after=15)

    incident = scene.advice("JobNotStarting", r"Raise the memory limit")
    create_again(scene, limited_to("500Mi"))
    scene.await_job("SUCCEEDED")
    scene.sees_it_go(incident)
