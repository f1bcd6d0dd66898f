"""Steps and patterns that the cases from public reports share. The steps ask Ray and Kubernetes, never rayledger."""

import re

from tests.corpus.workloads import cluster_spec, head_group, ray_container
from tests.support.jobs import job_status
from tests.support.ray import dashboard, serve_apps

RAY = "https://github.com/ray-project/ray/"
KUBERAY = "https://github.com/ray-project/kuberay/"
OLD, NEW = "2.9.3", "2.61.0"

HANGS = r"\bhang|\bhung|never end|not end|unanswered|no answer|stuck|still open|have been open|none (has |have )?ended"
BLAMES_MEMORY = r"(ran|was|is) out of memory|killed for memory|OOMKilled|(raise|increase) [^.]{0,40}memory"
BLAMES_PROBE = r"faulty probe|probe is at fault|correct the probe"


def set_env(group, **variables):
    ray_container(group)["env"] += [{"name": name, "value": value} for name, value in variables.items()]


def on_workers(manifest):
    """Leaves the head no CPU for tasks, actors or replicas."""
    head_group(manifest)["rayStartParams"]["num-cpus"] = "0"
    return manifest


def autoscaled(manifest):
    cluster_spec(manifest)["enableInTreeAutoscaling"] = True
    return manifest


def healthy_traffic(scene, path="/", *, count=40, timeout=8, **options):
    """Callers who have been served for a while."""
    scene.await_serving(path)
    traffic = scene.traffic(path, timeout=timeout, **options)
    scene.wait(lambda: traffic.counts()[200] >= count)
    return traffic


def failures(traffic, last=None):
    return sum(count for outcome, count in traffic.counts(last).items() if outcome != 200)


def await_app(scene, status, saying=""):
    def reached():
        app = serve_apps(scene.kube)["app"]
        messages = "\n".join([app["message"], *(each["message"] for each in app["deployments"].values())])
        assert app["status"] == status, (app["status"], messages)
        assert re.search(saying, messages), messages
        return app

    return scene.wait(reached)


def await_reply(scene, path, pattern):
    """Until the dashboard's reply to this path matches."""

    def matches():
        text = dashboard(scene.kube, path).text
        assert re.search(pattern, text), text[-3000:]
        return True

    scene.wait(matches)


def await_output(scene, pattern):
    """Until the job's driver has printed this."""
    job_id = scene.wait(lambda: job_status(scene.kube, "ray")["jobId"])
    await_reply(scene, f"/api/jobs/{job_id}/logs", pattern)


def await_ray_failure(scene, pattern):
    """Until Ray has the job as failed, with this in its message or its driver's output."""
    job_id = scene.await_job("FAILED", "Failed", "SUCCEEDED")["jobId"]
    job = dashboard(scene.kube, f"/api/jobs/{job_id}").json()
    text = job["message"] + dashboard(scene.kube, f"/api/jobs/{job_id}/logs").text
    assert job["status"] == "FAILED", job
    assert re.search(pattern, text), text[-3000:]


def await_exit(scene, container, pattern):
    """Until a container of this name has exited with an error, and with this in its log."""

    def exited():
        logs = [
            scene.kube.logs(pod, container, previous="running" in status["state"])
            for pod in scene.kube.list("pod")
            for field in ("initContainerStatuses", "containerStatuses")
            for status in pod["status"].get(field, [])
            if status["name"] == container
            and (status["state"].get("terminated") or status["lastState"].get("terminated") or {}).get("exitCode")
        ]
        assert any(re.search(pattern, log) for log in logs), [log[-2000:] for log in logs]
        return True

    scene.wait(exited)


def ray_logs_have(scene, text):
    """Whether a log of Ray's processes in the head has this text."""
    return scene.in_head(f'grep -rlF "{text}" /tmp/ray/session_latest/logs/ || true').strip()


def is_still(scene, job_state):
    (job,) = (each for each in dashboard(scene.kube, "/api/jobs/").json() if each["submission_id"])
    return job["status"] == job_state
