"""Why a container keeps exiting, by its exit code, its log and its spec."""

import re

from rayledger_core.causes.error_classes import Cause, by_family, final_error, mentions
from rayledger_core.causes.pod_settings import Group, explain_by_settings
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.pod_settings import group_named
from rayledger_core.kube.text import sentence, some, value
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_core.ray.images import dotted
from rayledger_core.ray.model.cluster import version_at_least
from rayledger_core.ray.model.gcs_volume import ROCKSDB_SINCE
from rayledger_core.ray.validation.gcs_volume import field_of_old_ray
from rayledger_core.state.history.records import TerminationRecord

TOKEN_BY_DEFAULT = (2, 61, 0)
_VERSION = re.compile(r"(Ray|Python): (\d+\.\d+\.\d+)")
_BAD_OPTION = (
    r"No such option|Invalid value for|unexpected extra argument|does not take a value|requires an argument"
    r"|is not a valid JSON string|Resource quantities must"
)
_NEEDS_QUOTES = re.compile(r"""[^'"$][^$]*[\s"]""")
_STORE_SIZE = r"The (configured|requested) object store|Attempting to cap object store|into account object store"
_PORT_CLASH = r"is used by other components|is trying to use a port number|address already in use|already occupied"


def last_words(cluster: ClusterContext, end: TerminationRecord) -> str:
    """The runtime's message and the log of the run that ended. It is log data."""
    log_tail = cluster.log_tail(end)
    return f"{end.message}\n{log_tail.log if log_tail else ''}"


def version_mismatch(log: str) -> str:
    """A clause that gives the two versions, if Ray complained of them. Its complaint gives the cluster's first."""
    if not mentions("version mismatch", log):
        return ""
    found = _VERSION.findall(outline(log))
    for name in ("Ray", "Python"):
        versions = [version for each, version in found if each == name][-2:]
        if len(set(versions)) == 2:
            return f"it has {name} {versions[1]} and the head has {versions[0]}"
    return "its Ray or Python differs from the head's"


def explain_crash(cluster: ClusterContext, end: TerminationRecord) -> Cause | None:
    group, log = group_named(cluster, end.group, head=end.head), last_words(cluster, end)
    error = final_error(bearing_on_failure(log, end.at))
    field = group.container_field(end.container) or "the container"
    pod = cluster.pod(end)
    if pod and events_about(cluster.view, pod, "FailedPostStartHook", since=end.started):
        return Cause("its postStart hook fails", f"Correct {field}.lifecycle.postStart, which runs before Ray is up.")
    if end.main and (cause := _ray_start(cluster, end, group, log, error)):
        return cause
    if end.main and (cause := explain_by_settings(error, [group])):
        return cause
    if end.exit_code == 127 or mentions("executable file not found", log):
        remedy = "Use an image that has bash and Ray on its PATH." if end.main else "Use an image that has it."
        return Cause("a command that it runs is not in the image", f"{remedy} Or correct the command in {field}.")
    if end.exit_code == 0:
        remedy = (
            f"Let the command in {field} end with `ray start --block`, or leave the start command to the operator."
            if end.main
            else f"Keep {field} running, or move it to initContainers if it is meant to end."
        )
        return Cause("its command ends without an error, and the kubelet starts it again", remedy)
    return by_family(error)


def _ray_start(cluster: ClusterContext, end: TerminationRecord, group: Group, log: str, error: str) -> Cause | None:
    params, spec = f"{group.field}.rayStartParams", cluster.obj.spec
    too_old = mentions("Unsupported GCS storage type", log) if log.strip() else field_of_old_ray(spec)
    if end.head and spec.gcs_volume is not None and too_old:
        since = dotted(ROCKSDB_SINCE)
        return Cause(
            f"the spec asks for backend: rocksdb, which Ray has only from {since}",
            f"Use Ray {since} or later in every group, or keep GCS's state in Redis.",
        )
    if end.head and _lacks_token(cluster) and _wanted_token(cluster, end, log):
        guess = "" if log.strip() else "its log was not read, but "
        return Cause(
            f"{guess}Ray 2.61 and later do not start without an auth token, and the manifest gives none",
            "Set authOptions.mode: token in the cluster's spec, so that the operator makes a token.",
        )
    # With no log to go by, the exit code for a misused command is all that there is.
    misused = end.exit_code == 2 and not log.strip() and not group.spec.ray_container.command
    if mentions(_BAD_OPTION, error) or mentions(_BAD_OPTION, final_error(log)) or misused:
        named = [name for name in group.spec.start_params if re.search(rf"--{re.escape(name)}(?![\w-])", log[-2000:])]
        unquoted = [name for name, text in group.spec.start_params.items() if _NEEDS_QUOTES.match(text)]
        if unquoted := [name for name in unquoted if name in named or not named]:
            return Cause(
                f"`ray start` refuses its option {unquoted[0]}, whose value the shell has split or stripped of quotes",
                f"In {params}, put single quotes inside the value of {unquoted[0]}, around all of it.",
                setting=_params(group, unquoted),
            )
        return Cause(
            "`ray start` refuses one of its options",
            f"Correct or remove that option in {params}. `ray start --help` in the image lists them.",
            setting=_params(group, sorted(group.spec.start_params) if misused else named),
        )
    if mentions(_STORE_SIZE, error):
        limit = f"Its memory limit is {group.memory_limit or 'not set'}."
        return Cause(
            "the size of Ray's object store does not suit the pod's memory or /dev/shm",
            f"Set object-store-memory in {params}, in bytes, to about a third of the memory limit, or leave it out. "
            "A volume at /dev/shm must be at least that large.",
            setting=f"{_params(group, ['object-store-memory'])} {limit}".strip(),
        )
    if mentions(_PORT_CLASH, error):
        ports = [name for name in group.spec.start_params if "port" in name.split("-")]
        shared = " It has hostNetwork, so it shares the node's ports." * bool(group.spec.pod_spec.get("hostNetwork"))
        return Cause(
            "two processes want the same port",
            f"Give each port in {params} a number of its own, outside the workers' range of 10002 to 19999, and "
            "unused by the pod's other containers.",
            setting=f"{_params(group, ports)}{shared}".strip(),
        )
    if mentions("is already running at", error):
        return Cause("Ray is started twice in it", f"Take the second `ray start` out of {group.ray_field}.")
    if not end.head and mentions(r"Failed to connect to GCS|timed out during startup", error):
        return Cause(
            "it cannot reach the head's GCS",
            f"Check `address` in {params}, and that the head's GCS port is open to workers.",
            setting=_params(group, ["address"]),
        )
    return None


def _params(group: Group, names: list[str]) -> str:
    params = group.spec.start_params
    listed = [f"{name}: {value(params[name])}" for name in names if name in params]
    return sentence(f"{group.field}.rayStartParams has {some(listed)}") if listed else ""


def _lacks_token(cluster: ClusterContext) -> bool:
    variables = cluster.obj.spec.head.ray_container.env
    return not (
        cluster.owner.managed or cluster.obj.spec.auth_options or any("RAY_AUTH_" in each for each in variables)
    )


def _wanted_token(cluster: ClusterContext, end: TerminationRecord, log: str) -> bool:
    if log.strip():
        return mentions(r"auth\w*[ _]token|token auth", log)
    tag = cluster.obj.spec.head.ray_container.image.rpartition(":")[2]
    # A head that cannot reach its Redis exits in the same way.
    return end.exit_code == 1 and version_at_least(tag, TOKEN_BY_DEFAULT) and not cluster.obj.keeps_gcs_state
