"""What an incident says of a RayJob's submitter."""

from rayledger_core.causes.submitters import failed_runs, last_log
from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_proto.incidents import Claim


def failure_claims(owner: OwnerContext) -> tuple[Claim, ...]:
    """How the submitter last failed, in its own words if they were saved."""
    claims = []
    for run in failed_runs(owner.view, owner.obj)[-1:]:
        limit = run.container.limits.get("memory", "none")
        killed = run.end.reason == "OOMKilled"
        how = f"was OOMKilled (limit {limit})" if killed else f"exited with code {run.end.exit_code}"
        claims.append(seen(f"Container {run.container.name} of {run.pod.name} {how}.", run.pod))
        if run.end.message:
            claims.append(quoted("The runtime says", run.end.message, run.pod))
    log = last_log(owner.view, owner.obj)
    error = bearing_on_failure(log.log, log.finished) if log else ""
    return (*claims, *([quoted("The submitter says", error, log)] if error else []))
