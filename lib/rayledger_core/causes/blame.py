"""Why an attempt of a job failed, and whose fault that was: the user's, the platform's, or unknown."""

import builtins
import re
import signal
from collections.abc import Sequence
from dataclasses import replace

from rayledger_core.causes.error_classes import (
    NO_AGENT,
    UNREACHABLE,
    UNRESOLVED,
    Cause,
    by_family,
    exception_type,
    final_error,
    is_exception,
    mentions,
)
from rayledger_core.causes.failed_attempt import LOST_WORK, NODE_LOST, WRAPPERS, FailedAttempt
from rayledger_core.causes.pod_settings import Group, explain_by_settings, memory_limits, missing_mount
from rayledger_core.kube.text import sentence, some
from rayledger_core.ray.errors import innermost_error
from rayledger_core.state.history.records import TerminationRecord

MEMORY = "the pod's memory limit, or the job's use of memory"
AGENT_REMEDY = (
    "Read /tmp/ray/session_latest/logs/dashboard_agent.log in the pod. If the agent's port is taken, free it, or set "
    "dashboard-agent-listen-port in rayStartParams to a free one."
)
_KILLED_BY_RAY = (
    r"due to the node running low on memory|killed due to memory pressure|exceeds the memory usage threshold"
    r"|RAY_memory_(usage_threshold|monitor_refresh_ms)|out of memory issue|ray\.exceptions\.OutOfMemoryError"
)
_NO_ENVIRONMENT = r"runtime_env setup failed|RuntimeEnvSetupError|failed to set up runtime environment"
# What surrounds a program can raise these as well as the program can.
_NOT_ONLY_CODE = re.compile(r"OSError|IOError|\w*Timeout\w*|Ray\w+|Rpc\w+|\w*Cancelled\w*|BrokenPipeError|\w+Interrupt")
_OWN_MISTAKE = (
    r"could not serialize|cannot pickle|cannot import name|all references to the actor were removed"
    r"|killed by `ray.kill`|unrecognized arguments|the following arguments are required|No such option"
)
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_GAVE_UP = {
    "JobStatusCheckTimeoutExceeded": "the operator could not reach Ray",
    "JobDeploymentStatusTransitionGracePeriodExceeded": "the operator gave up waiting for it",
}
_OUTLIVE_A_WORKER = "Let the job outlive a worker: set max_retries on its tasks and max_restarts on its actors."
_REMOVED = {"EvictionByEvictionAPI": "evicted", "PreemptionByScheduler": "preempted"}
"""By the reason of a pod's DisruptionTarget condition."""
_OF_CAPACITY = ("PodUnschedulable", "NodeLost", "PodEvicted", "UngracefulDisruption")
"""The incidents that hold up a start for reasons that pass. An image that cannot be pulled may be a typing error."""
_READ_THE_LOG = "Read the driver's log and the timeline."
_FIND_THE_CRASH = "Find the library in the stack of the crash, and check that it suits the image and the node's CPU."


def attribute_failure(attempt: FailedAttempt) -> Cause:
    failure, code = attempt.failure, attempt.exit_code
    if attempt.lost_head and not (code and 0 < code < 128 and not mentions(LOST_WORK, attempt.error)):
        return _lost_pod(attempt, attempt.lost_head)
    if failure.reason.endswith("DeadlineExceeded"):
        return _deadline(attempt)
    if failure.was_refused or (failure.reason == "SubmissionFailed" and attempt.never_ran):
        return _not_submitted(attempt)
    if (gave_up := "its head was lost" if failure.head_lost else _GAVE_UP.get(failure.reason)) and not code:
        return Cause(gave_up, "Read the timeline for what happened to the head.", "platform")
    cause = _of_the_driver(attempt)
    # Such as a collective that fails because its peer is gone, which names no exception of Ray's.
    unexplained = cause.counts_as == "unknown" or (cause.counts_as == "user" and _may_be_a_lost_peer(attempt))
    killed_elsewhere = _signal_of(code) == signal.SIGKILL and not attempt.driver_on_head
    return ((unexplained or killed_elsewhere) and _disruption(attempt)) or cause


def _may_be_a_lost_peer(attempt: FailedAttempt) -> bool:
    """Libraries raise RuntimeError, or a class of their own."""
    error = final_error(attempt.lost_work.item.error) if attempt.lost_work else attempt.error
    raised = exception_type(error)
    return not attempt.never_ran and is_exception(error) and (raised == "RuntimeError" or raised not in vars(builtins))


def _disruption(attempt: FailedAttempt) -> Cause | None:
    if attempt.disrupted_worker:
        return _lost_pod(attempt, attempt.disrupted_worker)
    fault = attempt.failure.node_fault
    return Cause(f"it lost a worker, whose node {fault}", _OUTLIVE_A_WORKER, "platform") if fault else None


def _of_the_driver(attempt: FailedAttempt) -> Cause:
    if number := _signal_of(attempt.exit_code):
        return _signalled(attempt, number)
    errors = [*([attempt.lost_work.item.error] if attempt.lost_work else []), attempt.message]
    found = [cause for error in errors if (cause := _by_error(attempt, error))]
    return found[0] if found else _by_exit_code(attempt)


def why_not_submitted(error: str, *, oom_killed: bool = False) -> Cause | None:
    """From a submitter's log, or from Ray's answer to a submission."""
    if oom_killed:
        remedy = "Raise the memory limit in spec.submitterPodTemplate."
        return Cause("its submitter ran out of memory", remedy, retried_as="memory")
    error = final_error(error)
    if mentions(NO_AGENT, error):
        return Cause("Ray's dashboard agent, which starts jobs, is not available", AGENT_REMEDY, "platform")
    if mentions(r"command not found|: not found|executable file not found|No module named 'ray", error):
        remedy = "Give the submitter the head's image, in spec.submitterPodTemplate."
        return Cause("the submitter's image lacks Ray or a command that it runs", remedy, "user")
    if mentions(r"already exists", error):
        return Cause("Ray already has a job with its id", "Remove spec.jobId, or give it a new value.", "user")
    if mentions(r"Ray refused the token|authentication token|AuthenticationError|status code 40[13]", error):
        remedy = "Give the submitter the head's RAY_AUTH_MODE and RAY_AUTH_TOKEN, in spec.submitterPodTemplate."
        return Cause("Ray refused the submitter's auth token, or it has none", remedy)
    if mentions(rf"{UNRESOLVED}|{UNREACHABLE}|Failed to connect to Ray", error):
        remedy = "Check the submitter's DNS and proxy settings, the head's dashboard-host, and any NetworkPolicy."
        return Cause("the submitter cannot reach Ray's dashboard", remedy)
    if mentions(r"not a valid (URI|directory|path)|must be an existing directory|Only \.zip|Invalid protocol", error):
        remedy = (
            "In spec.runtimeEnvYAML, point `working_dir` and `py_modules` at .zip archives that Ray's pods can fetch. "
            "A local path must exist in the submitter's pod."
        )
        return Cause("its runtime environment names files that cannot be used", remedy, "user")
    return None


def _not_submitted(attempt: FailedAttempt) -> Cause:
    failure = attempt.failure
    if cause := why_not_submitted(attempt.submitter_log or failure.message, oom_killed=attempt.submitter_oom_killed):
        return replace(cause, why=f"it was never submitted, because {cause.why}")
    if failure.was_refused:
        return Cause("Ray refused it", "Correct what Ray's answer names in the RayJob's spec.", "user", exact=False)
    return Cause(
        "it could not be submitted", failure.obstacle_remedy or "Correct what the submitter's error names.", exact=False
    )


def _deadline(attempt: FailedAttempt) -> Cause:
    failure = attempt.failure
    name = "preRunningDeadlineSeconds" if failure.reason.startswith("PreRunning") else "activeDeadlineSeconds"
    why = f"it {'had not started by' if attempt.never_ran else 'ran past'} its deadline ({name})"
    if not failure.obstacle:
        return Cause(why, f"Raise spec.{name} if the job needs longer. The timeline shows where the time went.")
    remedy, passes = failure.obstacle_remedy or "Fix what held it up.", failure.obstacle_kind in _OF_CAPACITY
    return Cause(why, remedy, "unknown" if failure.job_status else "platform", retried_as=None if passes else "unknown")


def _lost_pod(attempt: FailedAttempt, end: TerminationRecord) -> Cause:
    lost = f"it lost {'its head' if end.head else 'a worker'}"
    if end.reason == "OOMKilled":
        groups = [each for each in attempt.groups if each.worker_group == ("" if end.head else end.group)]
        why = f"{lost}, which ran out of memory and was OOMKilled (limit {end.memory_limit or 'none'})"
        return Cause(why, _more_memory(groups), "platform", whose=MEMORY, retried_as="memory")
    if end.how == "evicted":
        remedy = "Raise the limit, or relieve the node, that the kubelet's message names."
        return Cause(f"{lost}, which the kubelet evicted", remedy, "platform")
    survive = "Set spec.backoffLimit, so that the job is retried on a new cluster." if end.head else _OUTLIVE_A_WORKER
    if end.how == "deleted" or end.node_fault:
        how = (
            f"whose node {end.node_fault}" if end.node_fault else f"whose pod was {_REMOVED.get(end.reason, 'deleted')}"
        )
        return Cause(f"{lost}, {how}", survive, "platform")
    why, remedy = f"{lost}, which exited with code {end.exit_code}", f"Read that pod's last log. {survive}"
    # A head that exits as it starts most likely has a bad command or setting.
    return Cause(why, remedy, "platform", retried_as=None if end.was_ready or attempt.state else "unknown")


def _signal_of(code: int | None) -> int:
    """Python gives a signal as a negative code, a shell adds 128 to it, and some launchers take it from 256."""
    if code is None or 0 <= code <= 128:
        return 0
    return -code if code < 0 else code - 128 if code < 160 else signal.SIGKILL if code == 247 else 0


def _signalled(attempt: FailedAttempt, number: int) -> Cause:
    if number == signal.SIGKILL:
        killed = next((end for end in attempt.lost_pods if end.reason == "OOMKilled"), None)
        if killed and not attempt.driver_on_head:
            return _lost_pod(attempt, killed)
        return _probably_out_of_memory("its driver was killed with SIGKILL", attempt.driver_groups)
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    if number == signal.SIGBUS and (cause := explain_by_settings(name, attempt.driver_groups)):
        return replace(cause, why=f"its driver was killed by {name}: {cause.why}")
    if number in _CRASHES:
        crash = "a segmentation fault (SIGSEGV)" if number == signal.SIGSEGV else name
        return Cause(f"its driver crashed in native code, with {crash}", _FIND_THE_CRASH)
    return Cause(
        f"its driver was killed by {name}", "Find what sent the signal. The timeline shows if a pod was going."
    )


def _probably_out_of_memory(what: str, groups: Sequence[Group]) -> Cause:
    """The kernel can kill one process of a container and leave the rest, and then Kubernetes reports nothing."""
    limits = some(dict.fromkeys(each.memory_limit or "none" for each in groups)) or "not known"
    return Cause(
        f"{what}, most likely by the kernel because the pod ran out of memory (limit {limits})",
        _more_memory(groups),
        setting=f"The memory limit is {memory_limits(groups)}.",
        whose=f"most likely {MEMORY}",
        retried_as="memory",
    )


def _more_memory(groups: Sequence[Group]) -> str:
    where = f"{groups[0].ray_field}.resources.limits.memory" if len(groups) == 1 else "the pods' memory limit"
    return f"Raise {where}, or have the job hold less at once."


def _by_error(attempt: FailedAttempt, text: str) -> Cause | None:
    error, groups = final_error(text), attempt.error_groups
    if mentions(_NO_ENVIRONMENT, text) and (attempt.never_ran or mentions(_NO_ENVIRONMENT, error)):
        return _no_environment(attempt, text)
    if mentions(_KILLED_BY_RAY, error):
        return Cause(
            "a pod ran out of memory, and Ray's memory monitor killed a process of the job",
            f"{_more_memory(attempt.groups)} More num_cpus for each task makes Ray run fewer in one pod.",
            "platform",
            f"The memory limit is {memory_limits(attempt.groups)}.",
            MEMORY,
            retried_as="memory",
        )
    if attempt.lost_pods and mentions(LOST_WORK, error):
        return _lost_pod(attempt, attempt.lost_pods[0])
    if mentions(r"died with <Signals.SIGKILL|exit status 137", error):
        return _probably_out_of_memory("a process that it started was killed with SIGKILL", groups)
    if mentions(r"(?<![a-z])MemoryError|cannot allocate memory", error):
        setting = f"The memory limit is {memory_limits(groups)}."
        why = "it ran out of memory: an allocation failed"
        return Cause(why, _more_memory(groups), setting=setting, whose=MEMORY, retried_as="memory")
    if mentions(_OWN_MISTAKE, error) and (mistake := by_family(error)):
        return replace(mistake, blame="user")
    return (
        explain_by_settings(error, groups)
        or _lost_process(attempt, error)
        or _not_found(attempt, error)
        or _no_driver(attempt, text)
        or by_family(error)
        or explain_by_settings(_first_of_chain(text), groups)
        or by_family(_first_of_chain(text))
    )


def _first_of_chain(text: str) -> str:
    """The error that led to the last one, if there was such a chain."""
    error = innermost_error(text)
    return "\n".join(error.inner) if error and error.outer else ""


def _no_environment(attempt: FailedAttempt, text: str) -> Cause:
    why = "its runtime environment could not be set up"
    if cause := explain_by_settings(final_error(text), attempt.groups):
        return replace(cause, why=f"{why}: {cause.why}")
    if mentions("setup_timeout_seconds", text):
        remedy = "Put the packages in the image, or raise config.setup_timeout_seconds in the runtime environment."
        return Cause(f"{why} within its time limit", remedy)
    if mentions(rf"{UNRESOLVED}|{UNREACHABLE}|certificate verify failed", text):
        remedy = (
            "Check the names and addresses in the runtime environment, and the pod's DNS, proxy and certificates. "
            "Or put the packages and code in the image."
        )
        return Cause(f"{why}: the pod cannot reach where its packages or files come from", remedy, exact=False)
    inner = innermost_error(text)
    if inner and (cause := by_family("\n".join(inner.inner))):
        return replace(cause, why=why, blame="unknown" if cause.whose else "user")
    return Cause(why, "Correct what the error names in the runtime environment.", "user", exact=False)


def _lost_process(attempt: FailedAttempt, error: str) -> Cause | None:
    if not mentions(LOST_WORK, error):
        return None
    if mentions(NODE_LOST, error):
        remedy = "Read the timeline for why that pod left Ray. Set max_retries and max_restarts to outlive one."
        return Cause("Ray lost a node that held its work", remedy, "platform")
    if mentions(r"OwnerDied|its owner has died", error):
        remedy = (
            "An object or actor dies with the process that made it. Make it in the driver, return the value in place "
            "of a ray.put reference, or keep that process alive."
        )
        return Cause("the process that owned one of its objects or actors died", remedy)
    if mentions(r"Object(Lost|Reconstruction|FetchTimedOut)", error):
        remedy = "Let Ray rebuild objects: return them from tasks with max_retries, and do not use ray.put there."
        return Cause("one of its objects was lost, and Ray could not rebuild it", remedy)
    if crash := _worker_crash(attempt):
        return crash
    who = "its supervisor actor" if mentions("supervisor actor died", attempt.message) else "a worker process"
    return Cause(
        f"{who} died without raising an error: it crashed, exited, or was killed, as when a pod is out of memory",
        "Read that process's log for a crash or an exit. If it has neither, raise the pod's memory limit.",
        setting=f"The memory limit is {memory_limits(attempt.groups)}.",
    )


def _worker_crash(attempt: FailedAttempt) -> Cause | None:
    """The driver exited by itself, so a crash that its log tells of was another process's."""
    said = (attempt.message, *attempt.workers_last_words)
    if not any(mentions(r"segmentation fault|received SIGSEGV", each) for each in said):
        return None
    task = f", running task {attempt.crashed_task}" if attempt.crashed_task else ""
    return Cause(f"one of its worker processes crashed with a segmentation fault{task}", _FIND_THE_CRASH)


def _not_found(attempt: FailedAttempt, error: str) -> Cause | None:
    head = attempt.groups[0] if attempt.groups else None
    mounts = sentence(f"the head mounts {some(head.mounts) or 'no volume'}") if head else ""
    if attempt.exit_code == 127 or mentions(r"can't open file", error):
        missing = "a command" if attempt.exit_code == 127 else "the script"
        remedy = "Correct spec.entrypoint, or bring the file with the image, a volume, or the job's `working_dir`."
        own = Cause(f"{missing} that its entrypoint names was not found", remedy, "user", mounts)
        return missing_mount(error, attempt.driver_groups) or own
    if mentions(r"No module named|ModuleNotFoundError|cannot open shared object file", error):
        images = {each.spec.ray_container.image for each in attempt.error_groups}
        own = Cause(
            "a module or library that it imports is not installed where it ran",
            family.remedy if (family := by_family(error)) else "Add it to the image of every group.",
            "user",
            f"The groups have different images: {some(sorted(images))}." if len(images) > 1 else "",
            exact=False,
        )
        return (missing_mount("", attempt.groups) if mentions("RayTaskError", attempt.message) else None) or own
    if mentions(r"FileNotFoundError", error):
        remedy = "Correct the path, or mount the file in every pod that reads it: pods share no files by themselves."
        own = Cause("a file that it needs is not in the pod where it ran", remedy, setting=mounts)
        return missing_mount(error, attempt.error_groups) or own
    return None


def _no_driver(attempt: FailedAttempt, text: str) -> Cause | None:
    if not mentions(r"supervisor actor failed to start|Failed to start supervisor actor", text):
        return None
    remedy = "Check that a pod has room for entrypointNumCpus, entrypointNumGpus and entrypointResources."
    return Cause("Ray could not start its driver", attempt.failure.obstacle_remedy or remedy)


def _by_exit_code(attempt: FailedAttempt) -> Cause:
    code, own = attempt.exit_code, exception_type(attempt.error)
    raised = exception_type(final_error(attempt.lost_work.item.error)) if attempt.lost_work else own
    if not code:
        return Cause("nothing that was recorded says why", _READ_THE_LOG)
    exited = f"the entrypoint exited with code {code}"
    if raised in WRAPPERS and (crash := _worker_crash(attempt)):
        return crash
    if not raised and is_exception(attempt.error) and not attempt.lost_work:
        raised = "an exception"
    if raised in WRAPPERS or _NOT_ONLY_CODE.fullmatch(raised):
        return Cause(f"{exited}, after {raised or own}" if raised or own else exited, _READ_THE_LOG, exact=False)
    remedy = "Read the driver's log, and fix what raised the error."
    return Cause(f"{exited}, after its code raised {raised}", remedy, "user", exact=False)
