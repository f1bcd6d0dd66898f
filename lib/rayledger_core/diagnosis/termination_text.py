"""The claims and phrases that describe a terminated container or pod."""

import re

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.termination_impact import caused_by_head_loss, liveness_kill
from rayledger_core.diagnosis.text import kubectl, name_workers, timeline_command
from rayledger_core.kube.text import brief, clock, counted, sentence, some
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_core.state import Pod
from rayledger_core.state.history.records import LogTail, TerminationRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

# How `ray start --block` names a process that died: in a list, and in newer releases around the tail of its log.
_PROCESS_ENDED = re.compile(r"(\w+)(?: \[|\.\w+ tail \()exit code(?:\(s\))?=(-?\d+)")
_REDIS_FAULT = re.compile(
    r"redis.{0,200}(fail|error|refused|reset|closed|timed? ?out|broken)|(fail|error|unable).{0,200}redis"
)
_VOLUME_FAULT = re.compile(r"(fail|error).{0,200}(rocksdb|'/data/gcs)|rocksdb.{0,200}(fail|error)")


def is_store_fault(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether a head's log points at GCS's store. GCS logs to a file, so that log may only show that it exited."""
    log_tail = cluster.log_tail(end)
    if not (log_tail and end.head and end.main and end.reason != "OOMKilled" and cluster.obj.keeps_gcs_state):
        return False
    code = _ended_processes(log_tail.log).get("gcs_server")
    # Redis is the usual reason for GCS to give up, which cannot be said of a volume.
    presumed = code and cluster.obj.spec.gcs_volume is None
    return code not in (0, -9, -15) and bool(presumed or store_error(cluster, log_tail))


def store_error(cluster: ClusterContext, log_tail: LogTail | None) -> str:
    """The last line that blames Redis, or GCS's volume. It is log data."""
    fault = _REDIS_FAULT if cluster.obj.spec.gcs_volume is None else _VOLUME_FAULT
    lines = log_tail.log.splitlines()[::-1] if log_tail else []
    return next((line for line in lines if fault.search(line[:1000].lower())), "")


def name_terminated(end: TerminationRecord) -> str:
    pod = f"{'head' if end.head else 'worker'} {end.pod.name}"
    return pod if end.main else f"container {end.container} of {pod}"


def how_it_ended(cluster: ClusterContext, end: TerminationRecord) -> str:
    """The predicate of a sentence whose subject is `name_terminated`."""
    if end.reason == "OOMKilled":
        return "was OOMKilled"
    if end.node_fault:
        return f"was lost with node {end.node}"
    if end.how == "evicted":
        return "was evicted by the kubelet"
    if end.how == "deleted":
        verbs = {
            "EvictionByEvictionAPI": "was evicted through the Eviction API",
            "PreemptionByScheduler": "was preempted",
        }
        return verbs.get(end.reason, "was deleted")
    if kill := liveness_kill(cluster, end):
        return f"was killed for failing its {'startup' if 'startup probe' in kill.message else 'liveness'} probe"
    return f"exited with code {end.exit_code}"


def termination_claims(cluster: ClusterContext, end: TerminationRecord) -> tuple[Claim, ...]:
    text = f"{name_terminated(end)} {how_it_ended(cluster, end)} at {clock(end.at)}"
    if end.reason == "OOMKilled":
        text += f" (limit {end.memory_limit})" if end.memory_limit else " (it has no memory limit)"
    elif end.how == "evicted" or end.reason == "PreemptionByScheduler":
        text += f": {brief(end.message)}"
    claims = [seen(sentence(text), end, liveness_kill(cluster, end), at=end.at)]
    log_tail = cluster.log_tail(end)
    if end.reason != "OOMKilled" and log_tail and log_tail.log.strip():
        line = store_error(cluster, log_tail) if is_store_fault(cluster, end) else ""
        claims += [quoted("Its log says", line, log_tail)] if line else _last_words(log_tail, end)
    return tuple(claims)


def _last_words(log_tail: LogTail, end: TerminationRecord) -> list[Claim]:
    ended = [
        f"{name} was killed by signal {-code}" if code < 0 else f"{name} exited with code {code}"
        for name, code in _ended_processes(outline(log_tail.log)).items()
    ]
    if ended:
        return [seen(f"Its log says: Ray's process {some(ended)}.", log_tail)]
    # Whatever a container that was removed had logged, that is not why it ended.
    telling = bearing_on_failure(log_tail.log, end.at) if end.how == "exited" else ""
    return [quoted("Its log says", telling, log_tail)] if telling else []


def _ended_processes(log: str) -> dict[str, int]:
    return {name: int(code) for name, code in _PROCESS_ENDED.findall(log)}


def log_command(cluster: ClusterContext, end: TerminationRecord) -> str:
    pod = cluster.pod(end)
    if pod is None or end.how != "exited":
        return timeline_command(cluster.owner.ref, "--since 30m")
    return kubectl("logs", end.pod, "-c", end.container, *([] if pod.dead else ["--previous"]))


def why_no_log(policy: Policy, log_tail: LogTail | None) -> tuple[str, ...]:
    if not policy.capture_logs:
        return ("Container logs: rayledger runs without --capture-logs.",)
    withheld = log_tail.withheld if log_tail and not log_tail.log else ""
    return (sentence(f"Container logs: {withheld}"),) if withheld else ()


def effects_of_head_loss(cluster: ClusterContext, end: TerminationRecord | None) -> tuple[Claim, ...]:
    """What the loss of the head has done to its workers."""
    later = [each for each in cluster.history.terminations if end and each.at >= end.at]
    restarts = [each for each in later if caused_by_head_loss(cluster, each)]
    others = [pod for pod in cluster.workers if all(each.pod.name != pod.name for each in restarts)]
    # A raylet can take a minute to notice, by when the apps may be back.
    older = [pod for pod in others if end and (since := running_since(pod)) and since < end.at]
    orphaned = [] if cluster.obj.keeps_gcs_state else older
    effects = []
    if restarts:
        text = f"{name_workers(each.pod for each in restarts)} restarted after losing the head"
        effects.append(seen(sentence(text), *restarts))
    if orphaned:
        text = f"{name_workers(orphaned)} had joined the old head, and must restart to join the new"
        effects.append(inferred(sentence(text), *orphaned[:3]))
    waiting = [pod for pod in others if not pod.ready and pod not in orphaned]
    return (*effects, *unready_workers(waiting, "because there is no working head"))


def unready_workers(pods: list[Pod], why: str) -> tuple[Claim, ...]:
    return (inferred(sentence(f"{name_workers(pods)}: not ready, {why}"), *pods[:3]),) if pods else ()


def impact_of_terminations(cluster: ClusterContext, ends: list[TerminationRecord]) -> tuple[Claim, ...]:
    """The impact of terminations that caused no outage."""
    if head := next((end for end in ends if end.head and end.main), None):
        if cluster.obj.keeps_gcs_state:
            return (inferred(f"Cluster {cluster.name} can schedule nothing while its head is away.", head),)
        if head.was_ready:
            return (inferred(f"The jobs and actors of {cluster.name} went with its head.", head),)
        return (seen(f"Cluster {cluster.name} cannot start without its head.", head),)
    names = list(dict.fromkeys(end.pod.name for end in ends))
    lost = "Whatever ran on" if all(end.main for end in ends) else "A container of"
    return (inferred(f"{lost} {some(names, 3)} was interrupted.", *ends[-3:]),)


def job_termination_claim(end: TerminationRecord) -> Claim:
    how = "was OOMKilled" if end.reason == "OOMKilled" else f"was {end.how}"
    if end.how == "exited" and end.reason != "OOMKilled":
        how = f"exited with code {end.exit_code}"
    more = f": {brief(end.message)}" if end.how == "evicted" else ""
    return seen(sentence(f"{name_terminated(end)} {how} at {clock(end.at)}{more}"), end, at=end.at)


def impact_of_missing_pods(cluster: ClusterContext, pods: list[Pod]) -> tuple[Claim, ...]:
    """The impact of pods that do not run."""
    if any(pod.is_head for pod in pods):
        return (seen(f"Cluster {cluster.name} has no working head, so nothing runs on it.", *pods[:1]),)
    names = list(dict.fromkeys(pod.name for pod in pods))
    text = f"Cluster {cluster.name} is short of {counted(len(names), 'worker')}: {some(names, 3)}."
    return (seen(text, *pods[:3]),) if pods else ()
