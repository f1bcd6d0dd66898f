"""Families of errors: what each means, which fields of a spec bear on it, and the first safe step.

A family is recognised in an error's outline, so each of its phrases must be one that `masking.outlines` keeps.
"""

import re
from typing import NamedTuple

from rayledger_core.masking.outlines import outline


class Family(NamedTuple):
    phrases: str
    """In lower case, with `|` between them."""
    fields: str
    """A pattern for the paths of the fields that bear on it. It is empty if only a field that the error names does."""
    meaning: str
    remedy: str
    of_platform: bool = False
    """Whether the fault is in how the pod is set up, and not in the code that met it."""
    unless: str = ""
    """Phrases that show the error to be of another family."""
    of_memory: bool = False


# Ray follows these words with a list of what might have happened.
_GUESSES = re.compile(r"(?<=connection error code 2).*")
_PACKAGES = r"\.(?:pip|uv|conda)\b"
_CODE = r"\.(?:working_dir|py_modules)\b"

MISSING_MODULE = Family(
    "no module named",
    rf"{_PACKAGES}|{_CODE}|PYTHONPATH",
    "Python does not find that module in the pod where this ran.",
    "Correct the module's name, or supply it to every pod: in the image, in working_dir or with pip.",
)
MISSING_FILE = Family(
    "no such file or directory|can't open file|filenotfounderror",
    _CODE,
    "That file is not in the pod where this ran.",
    "Correct the path, or supply the file to every pod that needs it: in the image, a volume or working_dir.",
)
UNANSWERED_HEALTH_CHECK = Family(
    "didn't receive health check response",
    r"health_check_timeout_s$",
    "The replica did not answer its health check in time, as when a call blocks its event loop.",
    "Take blocking calls out of async handlers and check_health, or raise health_check_timeout_s.",
)

FAMILIES = (
    Family(
        "read-only file system",
        r"readOnlyRootFilesystem$|\.readOnly$",
        "It writes to a path that is mounted read-only.",
        "Mount a writable volume, such as an emptyDir, at that path, or write elsewhere.",
        of_platform=True,
    ),
    Family(
        "permission denied|permissionerror|operation not permitted|uid not found",
        r"\.(?:runAsUser|runAsGroup|fsGroup|defaultMode)$",
        "The user that the pod runs as lacks the permission for that.",
        "Mount a volume there that this user may write, use another path, or run as the image's own user.",
        of_platform=True,
    ),
    Family(
        "/dev/shm|bus error|sigbus|shared memory",
        r"sizeLimit$|object-store-memory",
        "Shared memory (/dev/shm) is too small for what is put in it.",
        "Give /dev/shm a larger sizeLimit, within the memory limit, or lower object-store-memory.",
        of_platform=True,
    ),
    Family(
        "no space left on device|outofdiskerror|disk quota exceeded|local disk is full",
        r"sizeLimit$|ephemeral-storage",
        "A disk or volume of the pod is full.",
        "Give the volume more room, or write and spill less to it.",
        of_platform=True,
    ),
    Family(
        "cuda out of memory",
        r"num_gpus$|max_ongoing_requests$",
        "The GPU's memory is full.",
        "Use smaller batches or a smaller model, or put fewer processes on each GPU.",
        of_memory=True,
    ),
    Family(
        "found no nvidia driver|no cuda gpus are available|libcuda",
        r"num[_-]gpus|nvidia\.com/gpu|runtimeClassName$",
        "The process sees no GPU.",
        "Give the pod a GPU limit and a CUDA image, and ask Ray for the GPU with num_gpus.",
        of_platform=True,
    ),
    Family(
        "objectstorefullerror|object store memory",
        r"object-store-memory|limits\.memory$",
        "Ray's object store does not have the size that is asked of it.",
        "Set object-store-memory to about a third of the memory limit, and keep fewer objects alive.",
    ),
    Family(
        "running low on memory|memory on the node|outofmemoryerror|memoryerror|cannot allocate memory",
        r"limits\.memory$|RAY_memory_usage_threshold",
        "The pod ran out of memory.",
        "Raise the pod's memory limit, or run less in it at once.",
        of_memory=True,
    ),
    Family(
        "address already in use|is trying to use a port number",
        r"hostNetwork$",
        "Two processes want the same port.",
        "Give one of the two another port.",
        of_platform=True,
    ),
    Family(
        "no available ports",
        r"(?:min|max)-worker-port|worker-port-list",
        "The pod's range of worker ports is used up, so Ray cannot start another process.",
        "Widen the range from min-worker-port to max-worker-port in rayStartParams, or remove both.",
        of_platform=True,
    ),
    Family(
        "have not registered within the timeout|failed to register worker",
        "",
        "Ray's worker processes die or hang as they start.",
        "Read raylet.err and the workers' logs in the pod, under /tmp/ray/session_latest/logs.",
        of_platform=True,
    ),
    Family(
        "no matching distribution found|could not open requirements file|invalid requirement|conflicting dependencies"
        "|no solution found when resolving|was not found in the package registry|resolvepackagenotfound"
        "|packagesnotfounderror|could not install packages|requires a different python",
        _PACKAGES,
        "The packages of the runtime environment cannot be installed.",
        "Correct the package's name and version, and let the pods reach its index, or put the package in the image.",
    ),
    Family(
        "badzipfile|is not a zip file|is not a valid uri|only .zip|failed to download|invalid protocol"
        "|must be an existing directory|package size",
        _CODE,
        "The code of the runtime environment cannot be fetched or unpacked.",
        "Point working_dir and py_modules at zip files that the pods can fetch, or put the code in the image.",
    ),
    Family(
        "version mismatch",
        r"containers\[0\]\.image$",
        "Two processes of the cluster have different versions of Ray or Python.",
        "Use one image, or at least one Ray and Python version, for the head, the workers and the submitter.",
        of_platform=True,
    ),
    MISSING_MODULE,
    Family(
        "cannot import name|undefined symbol|binary incompatibility|cannot open shared object file",
        rf"{_PACKAGES}|containers\[0\]\.image$",
        "The code does not fit the version of a library that is installed.",
        "Correct the import, or install versions that go together.",
    ),
    Family(
        "redis|noauth|wrongpass",
        r"gcsFaultToleranceOptions\.redis|REDIS_|redis-(?:password|username)",
        "GCS cannot use its Redis.",
        "Check that Redis runs, and that its address, user and password are the ones in the spec.",
        of_platform=True,
        unless="redis.exceptions",
    ),
    Family(
        "authentication token|auth token|token authentication|authenticationerror",
        r"authOptions|RAY_AUTH_",
        "The caller does not have the token that Ray wants.",
        "Give the head, the workers and whatever submits to them the same auth mode and token.",
        of_platform=True,
    ),
    Family(
        "certificate verify failed|handshake failed|ray_tls_server_cert|ray_use_tls",
        r"RAY_USE_TLS|RAY_TLS_|SSL_CERT|CA_BUNDLE",
        "TLS is not set up alike on both sides.",
        "Give every pod the same TLS settings, and certificates that name the address in use.",
        of_platform=True,
    ),
    Family(
        "proxyerror|cannot connect to proxy|unable to connect to proxy",
        r"(?i:https?_proxy|no_proxy)",
        "The call is sent to an HTTP proxy, which fails.",
        "Add the cluster's own names and addresses to no_proxy, or correct the proxy's address.",
        of_platform=True,
    ),
    Family(
        "name or service not known|temporary failure in name resolution|no such host|dns resolution failed|gaierror",
        r"dnsPolicy$|dnsConfig\.nameservers|hostNetwork$",
        "A host name does not resolve in the pod.",
        "Correct the name, or let the pod resolve and reach it.",
    ),
    Family(
        "no such option|unexpected extra argument|invalid value for|requires an argument|does not take a value"
        "|unrecognized arguments|the following arguments are required",
        "",
        "A command was given an option or a value that it does not take.",
        "Correct or remove that option. `ray start --help` in the image lists what rayStartParams may hold.",
    ),
    Family(
        "command not found|executable file not found",
        "",
        "A command that it runs is not in the image, or not on its PATH.",
        "Correct the command, or use an image that has it.",
    ),
    Family(
        "exec format error|illegal instruction|sigill",
        r"containers\[0\]\.image$",
        "The program was built for another kind of processor.",
        "Use an image that was built for the node's architecture.",
        of_platform=True,
    ),
    Family(
        "too many open files|can't start new thread|resource temporarily unavailable",
        "",
        "The process has reached its limit of open files or threads.",
        "Close what the code opens, start fewer processes at once, or raise the limit.",
    ),
    Family(
        "unable to locate credentials|nocredentialserror|defaultcredentialserror|403 client error|is forbidden",
        r"serviceAccountName$|automountServiceAccountToken$",
        "The pod's identity or credentials do not allow that call.",
        "Give the pod's service account the right, or the pod the credentials.",
        of_platform=True,
    ),
    Family(
        "could not serialize|cannot pickle|picklingerror",
        "",
        "Ray cannot serialize an object that the code passes or captures.",
        "Create that object inside the task or the constructor. `ray.util.inspect_serializability` finds it.",
    ),
    Family(
        "unschedulableerror|could not be scheduled",
        r"entrypoint(?:Num|Resources)",
        "Ray has no node that meets the scheduling constraints of that work.",
        "Correct the resources, node affinity or label selector that the error names.",
    ),
    Family(
        "all references to the actor were removed|killed by `ray.kill`",
        "",
        "The code calls an actor that it has killed or let go out of scope.",
        "Keep the actor's handle, and do not kill the actor, until its last call has returned.",
    ),
    Family(
        "gettimeouterror",
        "",
        "The code gave up waiting for a task or actor.",
        "See whether that work was waiting for resources or only slow, and raise the timeout if it was slow.",
    ),
    Family(
        "missing a reconfigure method|user_config specified",
        r"\.user_config\b",
        "The deployment is given a user_config, and its class has no reconfigure method.",
        "Add a reconfigure method, or remove the user_config.",
    ),
    MISSING_FILE,
    Family(
        "segmentation fault|sigsegv|sigabrt",
        "",
        "The process crashed in native code.",
        "Find the library in the process's log, and change its version or the input that crashes it.",
    ),
    Family(
        "connection error code 2",
        r"limits\.memory$",
        "The process ended without raising: it exited, crashed, or was killed, as by the kernel at the memory limit.",
        "Read that process's log for a crash or an exit. If it has neither, see whether the kernel killed it.",
    ),
    UNANSWERED_HEALTH_CHECK,
    Family(
        "dropped due to backpressure",
        r"max_queued_requests$",
        "A deployment's queue is at its max_queued_requests, so Serve refuses further calls to it.",
        "Find the deployment whose queue is full, and have its callers handle BackPressureError.",
    ),
    Family(
        "connection refused|no route to host|network is unreachable|connection timed out",
        "",
        "Nothing answers at the address that it calls.",
        "Check that the address and port are right, that something listens there, and that no policy blocks it.",
    ),
)


def family_of(error: str) -> Family | None:
    """The first family that has a phrase of this error."""
    kept = _GUESSES.sub("", outline(error).lower())

    def has(phrases: str) -> bool:
        return any(phrase in kept for phrase in phrases.split("|") if phrase)

    return next((each for each in FAMILIES if has(each.phrases) and not has(each.unless)), None)
