"""What a death meant: whether it is over, what it cost, and how to say how it came about."""

import re
from datetime import timedelta

from rayledger_core import specs
from rayledger_core.diagnoses.case import Site, running_since
from rayledger_core.diagnoses.events import Notice, notices
from rayledger_core.diagnoses.findings import Part, inferred, seen
from rayledger_core.diagnoses.wording import brief, clock, counted, error_line, kubectl, sentence, some
from rayledger_core.past import roles
from rayledger_core.past.records import Death, LastWords
from rayledger_core.view import Pod
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

SETTLES = 30
"""Seconds that a restarted container must run before its death is taken to be over."""
OVERTAKEN = 2
"""Seconds. A pod's deletion can be reported before that of the object that owned it."""
NOTICED_WITHIN = timedelta(minutes=3)
"""How far apart a death and its effect may be. Ray can take that long to give up on a silent node."""
ENDPOINT_LEAVES = timedelta(seconds=15)
LOOP_WINDOW = timedelta(minutes=15)
STOPPED_BY_SIGNAL = (0, 1, 137, 143)
"""Exit codes. `ray start` answers SIGTERM with 1."""
# How `ray start --block` names a process that died: in a list, and in newer releases around the tail of its log.
_PROCESS_ENDED = re.compile(r"(\w+)(?: \[|\.\w+ tail \()exit code(?:\(s\))?=(-?\d+)")
_STORE_FAULT = re.compile(
    r"redis.{0,200}(fail|error|refused|reset|closed|timed? ?out|broken)|(fail|error|unable).{0,200}redis"
)


def cost_traffic(site: Site, death: Death) -> bool:
    """Whether this death accounts for the present outage."""
    outage = site.outage
    if not outage or not death.main or abs(death.at - outage.since) > NOTICED_WITHIN:
        return False
    # A pod leaves its Service at once, so an earlier death cannot be why the endpoints went.
    if not outage.apps and outage.since - death.at > ENDPOINT_LEAVES:
        return False
    # Apps that have come back since had got over it.
    hit = [name for name in outage.apps if name in death.held] or outage.apps
    spells = [site.history.apps[name].serving_since for name in hit if name in site.history.apps]
    if spells and all(spell and spell > death.at + timedelta(seconds=2) for spell in spells):
        return False
    returns = [site.history.apps[name].serving_since for name in death.held if name in site.history.apps]
    if not outage.apps and returns and all(back and death.at < back <= outage.since for back in returns):
        return False
    if death.head or set(death.held) & set(outage.apps):
        return True
    # A service's worker is ready only while it has a replica, which is all we know where Ray will not say.
    located = any(app.ips for app in site.history.apps.values())
    return (death.was_ready or site.timer.glance) and not (outage.apps and located)


def unsettled(site: Site, death: Death, kind: str, detail: str = "") -> bool:
    if cost_traffic(site, death) or not site.timer.passed(death.at, SETTLES):
        return True
    pod = site.pod(death)
    if pod is None:
        return site.case.is_open(kind, detail) and _short_of_pods(site, death)
    container = next((each for each in (*pod.init_containers, *pod.containers) if each.name == death.container), None)
    if container is None:
        return pod.dead
    end = container.terminated or container.last_terminated
    if end is None or end.started != death.started:
        return False
    if not container.running_since:
        return True
    # In a loop, a run proves nothing until it has outlasted the last one.
    lifetime = (death.at - death.started).total_seconds() if death.started and len(run_of(site, death)) > 1 else 0
    return not site.timer.passed(container.running_since, min(max(SETTLES, 2 * lifetime), 600))


def part(site: Site, deaths: list[Death]) -> Part:
    if any(cost_traffic(site, death) for death in deaths):
        return Part.TRIGGER
    return Part.OBSTACLE if site.active and any(death.head and death.main for death in deaths) else Part.ASIDE


def run_of(site: Site, death: Death) -> list[Death]:
    """This death and those like it that led up to it, in whichever pod of the group."""
    run = [death]
    for each in reversed(site.history.deaths):
        alike = (each.group, each.container, each.how, each.reason) == (
            death.group,
            death.container,
            death.how,
            death.reason,
        )
        if alike and timedelta(0) < run[0].at - each.at < LOOP_WINDOW:
            run.insert(0, each)
    return run


def follows_head(site: Site, death: Death) -> bool:
    """A raylet exits when it cannot reach the GCS that it registered with."""
    if death.head or death.how != "exited" or death.reason == "OOMKilled":
        return False
    lost = (each for each in site.head_deaths if not death.started or death.started <= each.at)
    return any(each.at <= death.at + timedelta(seconds=2) < each.at + LOOP_WINDOW for each in lost)


def own_deaths(site: Site) -> list[Death]:
    """Those that no other incident tells of: a lost node's, or that of a service whose head lost its state."""
    returns = [app.serving_since for app in site.history.apps.values() if app.lost_at and app.serving_since]
    lost = lost_state(site)
    told = [each for each in site.head_deaths if lost or any(each.at <= back for back in returns)]
    return [each for each in site.history.deaths if not (each.node_fault or each in told or follows_head(site, each))]


def lost_state(site: Site) -> bool:
    """Whether apps are down because the head went, taking them along."""
    outage = site.outage
    if not (outage and outage.apps):
        return False
    records = [site.history.apps[name] for name in outage.apps if name in site.history.apps]
    if any(app.lost for app in records):
        return True
    died = any(cost_traffic(site, death) for death in site.head_deaths)
    if any(app.serving_since for app in site.history.apps.values()):
        return died and any(app.vanished for app in records)
    return not roles.keeps_state(site.cluster) and (died or site.head is None or head_replaced(site))


def head_replaced(site: Site) -> bool:
    """Without having seen it happen: the head is younger than the Service that was made once it served."""
    front = roles.serve_service(site.view, site.case.owner)
    born = max(site.cluster.created + timedelta(seconds=10), front.created if front else site.cluster.created)
    return site.head is not None and site.head.created > born


def _short_of_pods(site: Site, death: Death) -> bool:
    if death.head:
        return site.head_up_since is None
    wanted = sum(
        each.wanted_replicas * each.hosts for each in specs.groups(site.cluster.spec) if each.name == death.group
    )
    return sum(pod.group == death.group and bool(running_since(pod)) for pod in site.workers) < wanted


def liveness_kill(site: Site, death: Death) -> Notice | None:
    pod = site.pod(death)
    if pod is None or death.how != "exited" or death.reason == "OOMKilled":
        return None
    for kill in notices(site.view, pod, "Killing"):
        during_run = death.started is None or kill.at >= death.started
        # Not every repeat is reported, so a habit stands for the kills in between.
        looping = kill.count > 1 or death.at - kill.at < timedelta(minutes=1)
        habitual = death.exit_code in STOPPED_BY_SIGNAL and looping and 2 * kill.count >= pod.restarts
        if "probe" in kill.message and kill.first <= death.at + timedelta(seconds=2) and (during_run or habitual):
            return kill
    return None


def store_fault(site: Site, death: Death) -> str:
    """What points at Redis in a head's last words. GCS logs to a file, so they may only say that it gave up."""
    words = site.last_words(death)
    if not (words and death.head and death.main and death.reason != "OOMKilled" and roles.keeps_state(site.cluster)):
        return ""
    code = _ended_processes(words).get("gcs_server")
    if code in (0, -9, -15):
        return ""
    blaming = (line for line in words.log.splitlines()[::-1] if _STORE_FAULT.search(line[:1000].lower()))
    return error_line(next(blaming, _last_line(words) if code else ""))


def who(death: Death) -> str:
    pod = f"{'head' if death.head else 'worker'} {death.pod.name}"
    return pod if death.main else f"container {death.container} of {pod}"


def fate(site: Site, death: Death) -> str:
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


def account(site: Site, death: Death) -> tuple[Claim, ...]:
    text = f"{who(death)} {fate(site, death)} at {clock(death.at)}"
    if death.reason == "OOMKilled":
        text += f" (limit {death.memory_limit})" if death.memory_limit else " (it has no memory limit)"
    elif death.how == "evicted" or death.reason == "PreemptionByScheduler":
        text += f": {brief(death.message)}"
    claims = [seen(sentence(text), death, liveness_kill(site, death), at=death.at)]
    words = site.last_words(death)
    if line := death.reason != "OOMKilled" and words and (store_fault(site, death) or _last_line(words)):
        claims.append(seen(f"Its log says: {line}", words))
    return tuple(claims)


def _last_line(words: LastWords) -> str:
    ended = [
        f"{name} was killed by signal {-code}" if code < 0 else f"{name} exited with code {code}"
        for name, code in _ended_processes(words).items()
    ]
    return f"Ray's process {some(ended)}." if ended else error_line(words.log)


def _ended_processes(words: LastWords) -> dict[str, int]:
    return {name: int(code) for name, code in _PROCESS_ENDED.findall(words.log)}


def log_command(site: Site, death: Death) -> str:
    pod = site.pod(death)
    if pod is None or death.how != "exited":
        return f"rayledger timeline {site.case.owner.ref} -n {death.pod.namespace} --since 30m"
    return kubectl("logs", death.pod, "-c", death.container, *([] if pod.dead else ["--previous"]))


def missing_log(policy: Policy, words: LastWords | None) -> tuple[str, ...]:
    if not policy.capture_logs:
        return ("Container logs: rayledger runs without --capture-logs.",)
    return (sentence(f"Container logs: {words.withheld}"),) if words and words.withheld and not words.log else ()


def effects_of_head(site: Site, death: Death | None) -> tuple[Claim, ...]:
    """What a head that is away does to its workers."""
    restarted = [each for each in site.history.deaths if death and each.at >= death.at and follows_head(site, each)]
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


def toll(site: Site, deaths: list[Death]) -> tuple[Claim, ...]:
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
