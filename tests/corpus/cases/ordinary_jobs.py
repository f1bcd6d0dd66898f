"""Jobs that succeed."""

from tests.corpus.labels import ordinary
from tests.corpus.workloads import cluster_spec, code, job
from tests.support.ray import worker_pods


@ordinary("A job is sent by a submitter, succeeds, and has its cluster deleted.", idle_hours=1)
def job_succeeds(scene):
    scene.apply(job("sleep 10", version="2.9.3", submissionMode="K8sJobMode", shutdownAfterJobFinishes=True))
    assert scene.await_job("Complete", "Failed")["jobStatus"] == "SUCCEEDED"
    scene.wait(lambda: not scene.kube.list("raycluster"))
    scene.verdict(after=20)


@ordinary("A job succeeds after a task has raised, a worker process has crashed, and its driver has killed an actor.")
def job_with_retries_and_kills(scene):
    main = """
        import os, time, ray

        def first_time(name):
            return not os.path.exists(name) and not os.mkdir(name)

        @ray.remote(max_retries=3, retry_exceptions=True)
        def fetch():
            if first_time("/tmp/raised"):
                raise ConnectionError("the bucket is busy")
            if first_time("/tmp/crashed"):
                os._exit(1)
            return "rows"

        @ray.remote(num_cpus=0)
        class Trial:
            def step(self):
                return 1

        assert ray.get(fetch.remote()) == "rows"
        trial = Trial.remote()
        ray.get(trial.step.remote())
        ray.kill(trial)
        time.sleep(40)
    """
    scene.apply(code(main=main), job(version="2.61.0"))
    assert scene.await_job("Complete", "Failed")["jobStatus"] == "SUCCEEDED"
    scene.in_head("test -e /tmp/raised && test -e /tmp/crashed")
    scene.verdict(after=10)


@ordinary("A placement group waits for Ray's autoscaler to add a worker, which is removed again once it is idle.")
def gang_waits_for_a_scale_up(scene):
    main = """
        import time, ray
        from ray.util.placement_group import placement_group

        ray.init()
        ray.get(placement_group([{"CPU": 1}] * 2, strategy="SPREAD").ready())
        time.sleep(10)
    """
    manifest = job()
    cluster_spec(manifest).update(enableInTreeAutoscaling=True, autoscalerOptions={"idleTimeoutSeconds": 10})
    scene.apply(code(main=main), manifest)
    scene.wait(lambda: worker_pods(scene.kube))
    assert scene.await_job("Complete", "Failed")["jobStatus"] == "SUCCEEDED"
    scene.wait(lambda: not worker_pods(scene.kube))
    scene.verdict(after=20)
