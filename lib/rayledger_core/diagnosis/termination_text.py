"""Says how a death came about, and what it did."""

import re

from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.findings import inferred, quoted, seen
from rayledger_core.diagnosis.termination_impact import follows_head, liveness_kill
from rayledger_core.diagnosis.text import brief, clock, counted, kubectl, sentence, some
from rayledger_core.masking.output import outline
from rayledger_core.state import Pod
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import LogTail, TerminationRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

# How `ray start --block` names a process that died: in a list, and in newer releases around the tail of its log.
_PROCESS_ENDED = re.compile(r"(\w+)(?: \[|\.\w+ tail \()exit code(?:\(s\))?=(-?\d+)")
_STORE_FAULT = re.compile(
    r"redis.{0,200}(fail|error|refused|reset|closed|timed? ?out|broken)|(fail|error|unable).{0,200}redis"
)


def store_fault(site: ClusterContext, death: TerminationRecord) -> bool:
    """Whether a head's last words point at Redis. GCS logs to a file, so they may only say that it gave up."""
    words = site.last_words(death)
    if not (words and death.head and death.main and death.reason != "OOMKilled" and roles.keeps_state(site.cluster)):
        return False
    code = _ended_processes(words.log).get("gcs_server")
    return code not in (0, -9, -15) and bool(code or redis_error(words))


def redis_error(words: LogTail | None) -> str:
    """The last line that blames Redis. It is log data."""
    lines = words.log.splitlines()[::-1] if words else []
    return next((line for line in lines if _STORE_FAULT.search(line[:1000].lower())), "")


def who(death: TerminationRecord) -> str:
    pod = f"{'head' if death.head else 'worker'} {death.pod.name}"
    return pod if death.main else f"container {death.container} of {pod}"


def fate(site: ClusterContext, death: TerminationRecord) -> str:
    """Reads on from `who`."""
    if death.reason == "OOMKilled":
        return "was OOMKilled"
    if death.node_fault:
        return f"went with node {death.node}"
    if death.how == "evicted":
        return "was evicted by the kubelet"
    if death.how == "deleted":
        verbs = {
            "EvictionByEvictionAPI": "was evicted through the Eviction API",
            "PreemptionByScheduler": "was preempted",
        }
        return verbs.get(death.reason, "was deleted")
    if liveness_kill(site, death):
        return "was killed for failing its liveness probe"
    return f"exited with code {death.exit_code}"


def account(site: ClusterContext, death: TerminationRecord) -> tuple[Claim, ...]:
    text = f"{who(death)} {fate(site, death)} at {clock(death.at)}"
    if death.reason == "OOMKilled":
        text += f" (limit {death.memory_limit})" if death.memory_limit else " (it has no memory limit)"
    elif death.how == "evicted" or death.reason == "PreemptionByScheduler":
        text += f": {brief(death.message)}"
    claims = [seen(sentence(text), death, liveness_kill(site, death), at=death.at)]
    words = site.last_words(death)
    if death.reason != "OOMKilled" and words and words.log.strip():
        line = redis_error(words) if store_fault(site, death) else ""
        claims.append(quoted("Its log says", line, words) if line else _last_line(words))
    return tuple(claims)


def _last_line(words: LogTail) -> Claim:
    ended = [
        f"{name} was killed by signal {-code}" if code < 0 else f"{name} exited with code {code}"
        for name, code in _ended_processes(outline(words.log)).items()
    ]
    if ended:
        return seen(f"Its log says: Ray's process {some(ended)}.", words)
    return quoted("Its log says", words.log, words)


def _ended_processes(log: str) -> dict[str, int]:
    return {name: int(code) for name, code in _PROCESS_ENDED.findall(log)}


def log_command(site: ClusterContext, death: TerminationRecord) -> str:
    pod = site.pod(death)
    if pod is None or death.how != "exited":
        return f"rayledger timeline {site.case.owner.ref} -n {death.pod.namespace} --since 30m"
    return kubectl("logs", death.pod, "-c", death.container, *([] if pod.dead else ["--previous"]))


def missing_log(policy: Policy, words: LogTail | None) -> tuple[str, ...]:
    if not policy.capture_logs:
        return ("Container logs: rayledger runs without --capture-logs.",)
    return (sentence(f"Container logs: {words.withheld}"),) if words and words.withheld and not words.log else ()


def effects_of_head(site: ClusterContext, death: TerminationRecord | None) -> tuple[Claim, ...]:
    """What a head that is away does to its workers."""
    restarted = [
        each for each in site.history.terminations if death and each.at >= death.at and follows_head(site, each)
    ]
    names = list(dict.fromkeys(each.pod.name for each in restarted))
    # A raylet can take a minute to notice, by when the apps may be back.
    orphaned = [pod for pod in site.workers if death and (since := running_since(pod)) and since < death.at]
    orphaned = [] if roles.keeps_state(site.cluster) else [pod for pod in orphaned if pod.name not in names]
    waiting = [pod for pod in site.workers if not pod.ready and pod.name not in names and pod not in orphaned]
    effects = [seen(sentence(f"{workers(names)} restarted after losing the head"), *restarted)] if names else []
    if orphaned:
        text = f"{workers([pod.name for pod in orphaned])} had joined the old head, and must restart to join the new"
        effects.append(inferred(sentence(text), *orphaned[:3]))
    return (*effects, *unready(waiting, "for want of a working head"))


def unready(pods: list[Pod], why: str) -> tuple[Claim, ...]:
    return (inferred(sentence(f"{workers([pod.name for pod in pods])}: not ready, {why}"), *pods[:3]),) if pods else ()


def workers(names: list[str]) -> str:
    return f"worker {names[0]}" if len(names) == 1 else f"{counted(len(names), 'worker')} ({some(names, 2)})"


def toll(site: ClusterContext, deaths: list[TerminationRecord]) -> tuple[Claim, ...]:
    """The impact of deaths that took no service down."""
    if head := next((death for death in deaths if death.head and death.main), None):
        if roles.keeps_state(site.cluster):
            return (inferred(f"Cluster {site.cluster.name} can schedule nothing while its head is away.", head),)
        if head.was_ready:
            return (inferred(f"The jobs and actors of {site.cluster.name} went with its head.", head),)
        return (seen(f"Cluster {site.cluster.name} cannot start without its head.", head),)
    names = list(dict.fromkeys(death.pod.name for death in deaths))
    lost = "Whatever ran on" if all(death.main for death in deaths) else "A container of"
    return (inferred(f"{lost} {some(names, 3)} was interrupted.", *deaths[-3:]),)
