"""The RayJob of one run of a RayCronJob."""

from datetime import datetime

from rayledger_core.builders import metadata
from rayledger_core.kube import nested
from rayledger_core.ray import cron_jobs, labels, names
from rayledger_core.ray.model import RayManifest
from rayledger_proto.base import Json


def scheduled_job(cron_job: Json, *, tick: str) -> Json:
    """`jobTemplate` has no metadata, so the job gets the RayCronJob's. That is how it can name a queue."""
    name, spec = names.of(cron_job), RayManifest(cron_job).job_spec
    job_labels = metadata.inheritable(cron_job, "labels") | {labels.CRON_JOB: name}
    annotations = metadata.inheritable(cron_job, "annotations") | {labels.SCHEDULED_FOR: tick}
    for key, value in nested.strings(cron_job, "metadata", "annotations").items():
        if key.startswith(labels.PREFIX) and key not in (labels.PAUSED, *labels.OF_CRON_JOBS):
            annotations[key] = value
    job_name = cron_jobs.job_name(name, datetime.fromisoformat(tick))
    job = metadata.child(cron_job, "RayJob", job_name, job_labels, annotations)
    if not spec.managed_elsewhere:
        # From the start, so that it cannot go before its tick is recorded.
        job["metadata"]["finalizers"] = [labels.JOB_FINALIZER]
    return job | {"spec": nested.copied(spec)}
