"""RayCronJob manifests."""

CLUSTER = {"headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray", "image": "ray:2.61.0"}]}}}}


def ray_cron_job(name="cron", schedule="* * * * *", template=None, **spec):
    template = template or {"entrypoint": "python a.py", "rayClusterSpec": CLUSTER, "shutdownAfterJobFinishes": True}
    spec = {"schedule": schedule, "jobTemplate": template, **spec}
    return {"apiVersion": "ray.io/v1", "kind": "RayCronJob", "metadata": {"name": name}, "spec": spec}
