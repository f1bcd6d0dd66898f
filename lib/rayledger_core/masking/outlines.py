"""Cuts what a workload printed down to the parts that cannot hold a secret.

This is an allow-list. A part is kept only if one of the patterns below matches it, and each pattern is either a fixed
phrase or a fixed phrase around a narrow field. A diagnosis that reads a new phrase must add it here.
"""

import builtins
import re
from functools import lru_cache

from rayledger_core.masking.fault_phrases import FAULT_FIELDS, FAULT_PHRASES
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.masking.text import SCRUBBED

OMITTED = "[...]"
FIRST_LINES, LAST_LINES = 6, 34
_LONGEST_LINE = 4000
_LONGEST_CACHED = 4000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PUNCTUATION = re.compile(r"[ :;,.]{0,3}")
_SHELL_QUOTING = re.compile(r"""["'\\]""")

_MODULE = r"[A-Za-z_]\w{0,63}(?:\.[A-Za-z_]\w{0,63}){0,9}"
_PACKAGES = r"(?:[a-z_]{1,30}\d?\.){0,8}"
_CLASS = r"(?:[A-Z][A-Za-z]{0,60})?(?:Error|Exception|Exit|Interrupt|Timeout|NotFound|DoesNotExist|Denied|Exceeded)"
_RAYS_EXCEPTIONS = (
    "ActorDiedError ActorUnavailableError ActorUnschedulableError AuthenticationError GetTimeoutError NodeDiedError "  # noqa: SIM905
    "ObjectLostError ObjectStoreFullError OutOfDiskError OutOfMemoryError OwnerDiedError RayActorError "
    "RayServeException RaySystemError RayTaskError RuntimeEnvSetupError TaskCancelledError TaskUnschedulableError "
    "WorkerCrashedError ValidationError CalledProcessError RedisError gaierror".split()
)
_PYTHONS_EXCEPTIONS = sorted(name for name in vars(builtins) if re.fullmatch(_CLASS, name) and name != "Exception")
_CAUSE = rf"(?:\({_CLASS}\))?"
_EXCEPTIONS = (
    # Any class counts where Python prints one, and elsewhere only those that Python and Ray define.
    rf"^{_PACKAGES}{_CLASS}{_CAUSE}(?=:(?: |$)|\(|$)",
    r"^(?:[a-z_]{1,30}\d?\.){1,4}(?:exceptions|errors|exc|errorfactory)\.[A-Z][A-Za-z]{1,60}(?=: |$)",
    rf"(?:ray\.exceptions\.)?(?:{'|'.join([*_RAYS_EXCEPTIONS, *_PYTHONS_EXCEPTIONS])}){_CAUSE}",
)
# Folders are left out: Ray names a working directory after its URL, with any password in it.
_FRAME = re.compile(
    r'File "(?:[^"]{0,1000}/)?(?P<file>[\w.-]{1,80}\.pyx?|<(?:string|stdin|frozen [a-z_.]{1,50})>)", '
    r"line (?P<line>\d{1,6})(?:, in (?P<function><[a-z]{1,12}>|[A-Za-z_][\w.]{0,99}))?"
)

_LIBRARY_FRAME = '  File "lib/'
_LIBRARY = re.compile(r"(?:site|dist)-packages/|/lib/python\d|^lib/[^/]+$|\.pyx$|^<frozen ")

_NAME = r"[A-Za-z_]\w{0,63}"
_PROGRAM = r"(?:bash|sh|curl|wget|grep|python3?|pip|uv|ray|serve)"
_PROCESS = r"(?:gcs_server|raylet|dashboard|dashboard_agent|runtime_env_agent|monitor|log_monitor|ray_client_server)"
_ADDRESS = r"(?:[\d.]{7,15}|\[[0-9a-f:]{2,39}\]):\d{1,5}"
_STEPS = r"(?:(?:\.| -> )(?:[a-z_]{1,40}|\d{1,4})|\[\d{1,4}\])"
_FIELDS = (
    rf"No module named '{_MODULE}'",
    rf"cannot import name '{_MODULE}' from '{_MODULE}'",
    rf"module '{_MODULE}' has no attribute '{_MODULE}'",
    rf"'{_NAME}' object has no attribute '{_NAME}'",
    rf"name '{_NAME}' is not defined",
    rf"(?:unexpected keyword argument|missing \d required positional arguments?:) '{_NAME}'",
    r"(?<=KeyError: )'[A-Z]{1,20}(?:_[A-Z]{1,20}){1,5}'",
    r"(?:[Nn]o such option:?|Invalid value for) '?--[a-z]{1,20}(?:[_-][a-z]{1,20}){0,6}'?",
    r"^(?:Ray|Python): \d{1,2}\.\d{1,3}\.\d{1,3}",
    r"Worker exit type: (?:SYSTEM_ERROR|INTENDED_SYSTEM_EXIT|USER_ERROR|INTENDED_USER_EXIT|NODE_OUT_OF_MEMORY)",
    r"RAY_(?:USE_TLS|TLS_SERVER_CERT|TLS_SERVER_KEY|TLS_CA_CERT)",
    r"^(?:Error|socket\.gaierror|socket\.timeout)(?=: )",
    r"No matching distribution found for [A-Za-z][\w.-]{0,63}(?:[=<>~]=\d{1,4}(?:\.\d{1,4}){0,3})?(?= |$)",
    r"Job entrypoint command failed with exit code -?\d{1,3}",
    r"(?:returned non-zero exit status|exit status|(?:terminated with |exited with )?exit code) -?\d{1,3}",
    r"(?:died with <Signals\.|received )?SIG(?:ABRT|BUS|FPE|ILL|INT|KILL|SEGV|TERM)(?:: \d{1,2}>)?",
    r"ExitCode:\d{1,3}(?:,Signal:\d{1,2},Reason:(?:Completed|Error|OOMKilled))?",
    rf"{_PROCESS}(?: \[exit code(?:\(s\))?=-?\d{{1,3}}\]?|\.(?:err|out|log) tail \(exit code(?:\(s\))?=-?\d{{1,3}}\)?)",
    r"\[Errno -?\d{1,3}\]",
    r"is over \d{1,3}% full|Spilled \d{1,9} MiB",
    r"exit_type = (?:SYSTEM_ERROR|USER_ERROR|NODE_OUT_OF_MEMORY)",
    r"(?:HTTP probe failed with statuscode:|HTTP Error|status code|Ray answered|UpdateDeployments fail:) [1-5]\d\d",
    r"[45]\d\d (?:(?:Client|Server) Error|Bad Request|Unprocessable Entity|Internal Server Error)",
    r"\d{1,4} validation errors?",
    r"\(and \d{1,4} more\)",
    rf"^(?:spec\.serveConfigV2{_STEPS}{{0,12}}|(?:applications|http_options|grpc_options){_STEPS}{{1,12}})(?=: |$)",
    r"has \d{1,5} replicas that have taken more than \d{1,4}s to (?:be scheduled|initialize)",
    r"The deployment failed to start \d{1,4} times in a row",
    r"was \d{1,4}\.\d\dGB / \d{1,4}\.\d\dGB",
    rf"(?:{_PROGRAM}: ){{0,2}}(?:command )?not found",
    rf'(?:exec: "(?:/bin/|/usr/bin/)?{_PROGRAM}": )?executable file not found(?: in \$PATH)?',
    r"^ray job (?:SUCCEEDED|FAILED|STOPPED)$",
    r'^(?:Liveness|Readiness|Startup) probe failed: (?:Get "https?://' + _ADDRESS + r'(?:/[a-z_/-]{0,60})?": )?'
    rf"(?:dial tcp {_ADDRESS}: (?:connect: connection refused|i/o timeout)"
    r"|context deadline exceeded(?: \(Client\.Timeout exceeded while awaiting headers\))?)",
    r"(?:Liveness|Readiness|Startup) probe (?:failed|warning|errored(?: and resulted in unknown state)?)",
)
# Whatever their case. Python and the C library, Ray, KubeRay, Kubernetes and its runtimes, and our own scripts.
_PHRASES = """
Traceback (most recent call last)|no such file or directory|permission denied|no space left on device|broken pipe
connection refused|connection reset by peer|connection reset|connection closed|connection timed out|timed out
no route to host|network is unreachable|name or service not known|temporary failure in name resolution|no such host
dns resolution failed|dns resolution|domain name not found|c-ares|segmentation fault|CUDA out of memory|out of memory
certificate verify failed|handshake failed|handshake|unauthenticated|SSL|TLS|division by zero
field required|extra fields not permitted|extra inputs are not permitted|value is not a valid integer
value is not a valid float|value is not a valid dict|value is not a valid list|input should be a valid integer
input should be a valid number|input should be a valid string|input should be a valid dictionary
input should be a valid list|input should be a valid boolean|input should be greater than|ensure this value is greater
last available logs|runtime_env setup failed|failed to set up runtime environment|Job finished successfully
Job is currently running|Job has not started yet|Job was intentionally stopped|Job supervisor actor died
Job supervisor actor could not be scheduled|Job supervisor actor failed to start|Unexpected error occurred
The actor died unexpectedly|The actor is dead because its node has died|The worker died unexpectedly
Deploying app|failed with exception|A replica failed to start with exception|Failed to update the deployments
A replica's health check failed|are UNHEALTHY|version mismatch|authentication token|auth token|auth_token
token authentication|Ray refused the token|Ray refused the job|Ray refused it|Ray no longer knows the job
due to the node running low on memory|Memory on the node|exceeds the memory usage threshold
Terminated due to preemption|Terminated due to idle|Expected termination|Unexpected termination
health check failed due to missing too many heartbeats|Some Ray subprocesses exited unexpectedly
Health check for|Didn't receive health check response|marking it unhealthy|Request failed|Exception in
Request timed out|Failed to route request|dropped due to backpressure|Failed to start proxy|Failed to bind
event loop unresponsive|cannot be scheduled right now|infeasible resource requests|No available node types
Shared memory store full|object store is full|Object creation will fail if spilling is required|Killing worker
Failed to create runtime env|Runtime env creation failed|Failed to launch|Error in monitor loop|Error during autoscaling
Worker unexpectedly exits|have not registered within the timeout|has been marked dead|Failed to start the dashboard
The actor is temporarily unavailable|Raylet is terminated|NodeTerminated|LaunchFailed|launching|Forbidden
Failed to connect to GCS|Failed to connect to Redis|Could not establish connection to Redis|failed to connect
unable to connect|Redis|Check failed|Status not OK
Failed to update serve applications|Failed to update target_capacity|Job submission has failed|BackoffLimitExceeded
Job has reached the specified backoff limit|Ray head pod not found|Ray job not found in RayCluster
code = NotFound|CONTAINER_EXITED|stopped container|stopped state|no running task|context deadline exceeded
failed to create containerd task|OCI runtime create failed|OCI runtime exec failed|exec format error|OOMKilled
The container could not be located when the pod was deleted
The container could not be located when the pod was terminated
PostStartHook failed|PreStopHook failed|panic|invalid memory address or nil pointer dereference|index out of range
assignment to entry in nil map|wait-gcs-ready|cannot resolve|cannot connect|fails its check
During handling of the above exception|The above exception was the direct cause|Exception ignored|Fatal Python error
error raised in its creation task|The actor is dead because|its worker process has died|its owner has died
all references to the actor were removed|it was killed by `ray.kill`|was started with|read-only file system
operation not permitted|uid not found|/dev/shm|bus error|shared memory|disk quota exceeded|local disk is full
found no NVIDIA driver|no CUDA GPUs are available|libcuda|object store memory|running low on memory
no available ports|have not registered within the timeout|failed to register worker
cannot allocate memory|address already in use|is trying to use a port number|no matching distribution found
could not open requirements file|invalid requirement|conflicting dependencies|no solution found when resolving
was not found in the package registry|ResolvePackageNotFound|PackagesNotFoundError|could not install packages
requires a different Python|failed to fetch|BadZipFile|is not a zip file|is not a valid URI|only .zip|failed to download
invalid protocol|must be an existing directory|package size|no module named|cannot import name|undefined symbol
binary incompatibility|cannot open shared object file|NOAUTH|WRONGPASS|ProxyError|cannot connect to proxy
unable to connect to proxy|no such option|unexpected extra argument|invalid value for|requires an argument
does not take a value|unrecognized arguments|the following arguments are required|illegal instruction
too many open files|can't start new thread|resource temporarily unavailable|unable to locate credentials
NoCredentialsError|DefaultCredentialsError|is forbidden|could not serialize|cannot pickle|PicklingError
didn't receive health check response|could not be scheduled
missing a reconfigure method|user_config specified|can't open file|No available agent to submit job
"""
_FIXED = "|".join(
    map(re.escape, sorted(re.split(r"[|\n]", (_PHRASES.rstrip() + FAULT_PHRASES).strip()), key=len, reverse=True))
)
_KEPT = re.compile(
    rf"(?<![A-Za-z0-9_])(?:{'|'.join([*_EXCEPTIONS, *_FIELDS, *FAULT_FIELDS])}|(?i:{_FIXED}))(?![A-Za-z0-9_])", re.ASCII
)


def outline(text: str) -> str:
    """Of `text`, only exceptions' types, their places, and the phrases and fields that diagnoses read.

    A cut within a line is marked, and a line with nothing to keep is dropped. Outlining again changes nothing.
    """
    return _cached_outline(text) if len(text) <= _LONGEST_CACHED else _outline(text)


def is_library(path: str) -> bool:
    """Whether a traceback's file is Python's or an installed package's. An outline puts those in `lib/`."""
    return _LIBRARY.search(path) is not None


def outline_of_command(ran: str, written: str) -> str:
    """Of a command as it ran, only the words that it also has as `written`. A shell may have put in the others."""
    own = set(_bare(written).split())
    return re.sub(r"\S+", lambda word: word[0] if _bare(word[0]) in own else OMITTED, ran)


def _bare(text: str) -> str:
    return PLACEHOLDER.sub(SCRUBBED, _SHELL_QUOTING.sub("", text))


def _outline(text: str) -> str:
    if not text.strip():
        return ""
    kept: list[str] = []
    for line in _COLOUR.sub("", text).splitlines():
        if (line := _outline_line(line)) and line not in kept[-1:]:
            # Of a run of frames in libraries, the last says enough.
            if line.startswith(_LIBRARY_FRAME) and kept and kept[-1].startswith(_LIBRARY_FRAME):
                kept.pop()
            kept.append(line)
    if len(kept) > FIRST_LINES + LAST_LINES:
        first, last = kept[:FIRST_LINES], kept[-LAST_LINES:]
        merged = last[0] == first[-1] or all(each.startswith(_LIBRARY_FRAME) for each in (first[-1], last[0]))
        kept = first + last[merged:]
    return "\n".join(kept) or OMITTED


_cached_outline = lru_cache(maxsize=1024)(_outline)


def _outline_line(line: str) -> str:
    """A cut can change how its neighbours read, so the line is cut until it stays as it is."""
    while (shorter := _cut_once(line)) != line:
        line = shorter
    return line


def _cut_once(line: str) -> str:
    line = line.strip()
    if frame := _FRAME.fullmatch(line):
        function = f", in {frame['function']}" if frame["function"] else ""
        folder = "lib/" if is_library(line.split('"')[1]) else ""
        return f'  File "{folder}{frame["file"]}", line {frame["line"]}{function}'
    parts: list[str] = []
    at = 0
    for found in _KEPT.finditer(line):
        if found.end() > _LONGEST_LINE:
            break
        parts += _between(line[at : found.start()]), found[0]
        at = found.end()
    return "".join([*parts, _between(line[at:])]).strip() if parts else ""


def _between(text: str) -> str:
    if _PUNCTUATION.fullmatch(text):
        return text
    return f"{':' * text.startswith(':')} {OMITTED}{':' * text.endswith(': ')} "
