"""Whose fault a job's failure was: the user's code, the platform, or unknown."""

import re
from typing import NamedTuple

from rayledger_core.diagnosis.upcast import was_refused
from rayledger_core.state.history.records import JobFailure
from rayledger_proto.incidents import Blame
from rayledger_proto.jobs import JobState

# Ray's exceptions for work that was lost with a node or a process, as opposed to code that raised by itself.
_LOST_WORK = re.compile(r"NodeDied|WorkerCrashed|ObjectLost|OwnerDied|ActorDied|RayActorError|ActorUnavailable")
_EXIT = re.compile(r"entrypoint command failed with exit code (-?\d+)")
_SIGNALLED = (137, 143)
_PLATFORM_REASONS = {
    "HeadLost": "its head was lost",
    "SubmissionFailed": "it could not be submitted",
    "JobStatusCheckTimeoutExceeded": "the operator could not reach Ray",
    "JobDeploymentStatusTransitionGracePeriodExceeded": "the operator gave up waiting for it",
}


class Attribution(NamedTuple):
    blame: Blame
    why: str


def attribute_failure(failure: JobFailure, state: JobState | None) -> Attribution:
    """`state` is what Ray last reported of this attempt."""
    message = (state.message if state else "") or failure.message
    exited = _EXIT.search(message)
    code = int(exited[1]) if exited else state.exit_code if state else None
    if code and 0 < code < 128 and not (failure.terminations and _LOST_WORK.search(message)):
        return Attribution("user", f"the entrypoint exited with code {code}")
    if failure.terminations:
        return Attribution("platform", f"it lost {'its head' if failure.terminations[0].head else 'a worker'}")
    if "runtime_env setup failed" in message or (state and state.error_type == "RUNTIME_ENV_SETUP_FAILURE"):
        return Attribution("user", "its runtime environment could not be set up")
    if was_refused(failure):
        return Attribution("user", "Ray refused it")
    if failure.reason in _PLATFORM_REASONS:
        return Attribution("platform", _PLATFORM_REASONS[failure.reason])
    if failure.reason.endswith("DeadlineExceeded"):
        return _deadline(failure)
    if code and (code < 0 or code in _SIGNALLED):
        return Attribution("unknown", "its driver was killed by a signal")
    return Attribution("unknown", "nothing that was recorded says why")


def _deadline(failure: JobFailure) -> Attribution:
    if failure.job_status == "RUNNING":
        return Attribution("unknown", "it ran past its deadline")
    return Attribution("platform" if failure.obstacle else "unknown", "it had not started by its deadline")
