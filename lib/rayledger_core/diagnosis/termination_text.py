"""Says how a death came about, and what it did."""

import re

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.termination_impact import caused_by_head_loss, liveness_kill
from rayledger_core.diagnosis.text import kubectl, timeline_command
from rayledger_core.kube.text import brief, clock, counted, sentence, some
from rayledger_core.masking.output import outline
from rayledger_core.state import Pod
from rayledger_core.state.history.records import LogTail, TerminationRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

# How `ray start --block` names a process that died: in a list, and in newer releases around the tail of its log.
_PROCESS_ENDED = re.compile(r"(\w+)(?: \[|\.\w+ tail \()exit code(?:\(s\))?=(-?\d+)")
_STORE_FAULT = re.compile(
    r"redis.{0,200}(fail|error|refused|reset|closed|timed? ?out|broken)|(fail|error|unable).{0,200}redis"
)


def is_redis_fault(cluster: ClusterContext, termination: TerminationRecord) -> bool:
    """Whether a head's last words point at Redis. GCS logs to a file, so they may only say that it gave up."""
    log_tail = cluster.log_tail(termination)
    if not (
        log_tail
        and termination.head
        and termination.main
        and termination.reason != "OOMKilled"
        and cluster.obj.keeps_gcs_state
    ):
        return False
    code = _ended_processes(log_tail.log).get("gcs_server")
    return code not in (0, -9, -15) and bool(code or redis_error(log_tail))


def redis_error(log_tail: LogTail | None) -> str:
    """The last line that blames Redis. It is log data."""
    lines = log_tail.log.splitlines()[::-1] if log_tail else []
    return next((line for line in lines if _STORE_FAULT.search(line[:1000].lower())), "")


def name_terminated(termination: TerminationRecord) -> str:
    pod = f"{'head' if termination.head else 'worker'} {termination.pod.name}"
    return pod if termination.main else f"container {termination.container} of {pod}"


def how_it_ended(cluster: ClusterContext, termination: TerminationRecord) -> str:
    """Reads on from `who`."""
    if termination.reason == "OOMKilled":
        return "was OOMKilled"
    if termination.node_fault:
        return f"went with node {termination.node}"
    if termination.how == "evicted":
        return "was evicted by the kubelet"
    if termination.how == "deleted":
        verbs = {
            "EvictionByEvictionAPI": "was evicted through the Eviction API",
            "PreemptionByScheduler": "was preempted",
        }
        return verbs.get(termination.reason, "was deleted")
    if liveness_kill(cluster, termination):
        return "was killed for failing its liveness probe"
    return f"exited with code {termination.exit_code}"


def termination_claims(cluster: ClusterContext, termination: TerminationRecord) -> tuple[Claim, ...]:
    text = f"{name_terminated(termination)} {how_it_ended(cluster, termination)} at {clock(termination.at)}"
    if termination.reason == "OOMKilled":
        text += f" (limit {termination.memory_limit})" if termination.memory_limit else " (it has no memory limit)"
    elif termination.how == "evicted" or termination.reason == "PreemptionByScheduler":
        text += f": {brief(termination.message)}"
    claims = [seen(sentence(text), termination, liveness_kill(cluster, termination), at=termination.at)]
    log_tail = cluster.log_tail(termination)
    if termination.reason != "OOMKilled" and log_tail and log_tail.log.strip():
        line = redis_error(log_tail) if is_redis_fault(cluster, termination) else ""
        claims.append(quoted("Its log says", line, log_tail) if line else _last_line(log_tail))
    return tuple(claims)


def _last_line(log_tail: LogTail) -> Claim:
    ended = [
        f"{name} was killed by signal {-code}" if code < 0 else f"{name} exited with code {code}"
        for name, code in _ended_processes(outline(log_tail.log)).items()
    ]
    if ended:
        return seen(f"Its log says: Ray's process {some(ended)}.", log_tail)
    return quoted("Its log says", log_tail.log, log_tail)


def _ended_processes(log: str) -> dict[str, int]:
    return {name: int(code) for name, code in _PROCESS_ENDED.findall(log)}


def log_command(cluster: ClusterContext, termination: TerminationRecord) -> str:
    pod = cluster.pod(termination)
    if pod is None or termination.how != "exited":
        return timeline_command(cluster.owner.ref, "--since 30m")
    return kubectl("logs", termination.pod, "-c", termination.container, *([] if pod.dead else ["--previous"]))


def why_no_log(policy: Policy, log_tail: LogTail | None) -> tuple[str, ...]:
    if not policy.capture_logs:
        return ("Container logs: rayledger runs without --capture-logs.",)
    return (
        (sentence(f"Container logs: {log_tail.withheld}"),)
        if log_tail and log_tail.withheld and not log_tail.log
        else ()
    )


def effects_of_head_loss(cluster: ClusterContext, termination: TerminationRecord | None) -> tuple[Claim, ...]:
    """What a head that is away does to its workers."""
    restarted = [
        each
        for each in cluster.history.terminations
        if termination and each.at >= termination.at and caused_by_head_loss(cluster, each)
    ]
    names = list(dict.fromkeys(each.pod.name for each in restarted))
    # A raylet can take a minute to notice, by when the apps may be back.
    orphaned = [
        pod for pod in cluster.workers if termination and (since := running_since(pod)) and since < termination.at
    ]
    orphaned = [] if cluster.obj.keeps_gcs_state else [pod for pod in orphaned if pod.name not in names]
    waiting = [pod for pod in cluster.workers if not pod.ready and pod.name not in names and pod not in orphaned]
    effects = [seen(sentence(f"{name_workers(names)} restarted after losing the head"), *restarted)] if names else []
    if orphaned:
        text = (
            f"{name_workers([pod.name for pod in orphaned])} had joined the old head, and must restart to join the new"
        )
        effects.append(inferred(sentence(text), *orphaned[:3]))
    return (*effects, *unready_workers(waiting, "for want of a working head"))


def unready_workers(pods: list[Pod], why: str) -> tuple[Claim, ...]:
    return (
        (inferred(sentence(f"{name_workers([pod.name for pod in pods])}: not ready, {why}"), *pods[:3]),)
        if pods
        else ()
    )


def name_workers(names: list[str]) -> str:
    return f"worker {names[0]}" if len(names) == 1 else f"{counted(len(names), 'worker')} ({some(names, 2)})"


def impact_of_terminations(cluster: ClusterContext, terminations: list[TerminationRecord]) -> tuple[Claim, ...]:
    """The impact of deaths that took no service down."""
    if head := next((termination for termination in terminations if termination.head and termination.main), None):
        if cluster.obj.keeps_gcs_state:
            return (inferred(f"Cluster {cluster.name} can schedule nothing while its head is away.", head),)
        if head.was_ready:
            return (inferred(f"The jobs and actors of {cluster.name} went with its head.", head),)
        return (seen(f"Cluster {cluster.name} cannot start without its head.", head),)
    names = list(dict.fromkeys(termination.pod.name for termination in terminations))
    lost = "Whatever ran on" if all(termination.main for termination in terminations) else "A container of"
    return (inferred(f"{lost} {some(names, 3)} was interrupted.", *terminations[-3:]),)


def job_termination_claim(termination: TerminationRecord) -> Claim:
    how = "was OOMKilled" if termination.reason == "OOMKilled" else f"was {termination.how}"
    if termination.how == "exited" and termination.reason != "OOMKilled":
        how = f"exited with code {termination.exit_code}"
    return seen(
        sentence(f"{name_terminated(termination)} {how} at {clock(termination.at)}"), termination, at=termination.at
    )


def impact_of_missing_pods(cluster: ClusterContext, pods: list[Pod]) -> tuple[Claim, ...]:
    """The impact of pods that do not run."""
    if any(pod.is_head for pod in pods):
        return (seen(f"Cluster {cluster.name} has no working head, so nothing runs on it.", *pods[:1]),)
    names = list(dict.fromkeys(pod.name for pod in pods))
    text = f"Cluster {cluster.name} is short of {counted(len(names), 'worker')}: {some(names, 3)}."
    return (seen(text, *pods[:3]),) if pods else ()
