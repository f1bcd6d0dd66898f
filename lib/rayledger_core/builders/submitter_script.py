"""The program of a job's submitter. It runs on the Python and the Ray of the user's image."""

from textwrap import indent

LOST = 42
"""The exit code which means that a retry could run the job twice."""

RESULT_PREFIX = "ray job "
"""The termination message is this prefix and the job's final status, so that the status outlives the head."""

STATE_FOLDER = "/var/run/ray-job-submitter"
"""A volume, in which a sidecar leaves what its next run must know."""

_DEFINITIONS = f"""\
import asyncio, json, os, sys, time, urllib.error, urllib.parse, urllib.request

address, job = "http://" + os.environ["RAY_DASHBOARD_ADDRESS"], os.environ["RAY_JOB_SUBMISSION_ID"]
token, token_file = os.environ.get("RAY_AUTH_TOKEN"), os.environ.get("RAY_AUTH_TOKEN_PATH", "")
if not token and os.path.exists(token_file):
    token = open(token_file).read().strip()
headers = {{"x-ray-authorization": "Bearer " + token}} if token else {{}}
opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))


def say(text):
    print("submitter: " + text, file=sys.stderr)


def get(path):
    said = None
    while True:
        try:
            return json.load(opener.open(urllib.request.Request(address + path, headers=headers), timeout=10))
        except Exception as error:
            if getattr(error, "code", None) == 404:
                return None
            if getattr(error, "code", None) in (401, 403):
                sys.exit("submitter: Ray refused the token")
            if said != str(error):
                said = str(error)
                say("waiting for " + address + ": " + said)
        time.sleep(1)


def state():
    return get("/api/jobs/" + urllib.parse.quote(job, safe=""))


def give_up(why):
    say(why + "; not submitting it again")
    sys.exit({LOST})


"""
_COUNT_THE_RUN = f"""\
with open("{STATE_FOLDER}/runs", "a") as runs:
    runs.write(".")
if os.path.getsize("{STATE_FOLDER}/runs") > int(os.environ["RAYLEDGER_RESTARTS"]) + 1:
    give_up("it has used up its restarts")
"""
_CONNECT = """\
os.environ.pop("RAY_ADDRESS", None)
from ray.job_submission import JobSubmissionClient

get("/api/version")
client = JobSubmissionClient(address, headers=headers)
"""
_SUBMIT = """\
for pause in (1, 2, 4, 8, None):
    if state() is not None:
        break
    expected, session = os.environ.get("RAYLEDGER_INCARNATION"), get("/api/version").get("session_name")
    if expected and session and session != expected:
        give_up("the head has restarted, so the job may have run already")
    try:
        client.submit_job(**json.loads(os.environ["RAYLEDGER_SECRET_REQUEST"]))
        break
    except RuntimeError:
        if pause is None:
            raise
        say("Ray answered with an error; trying again")
        time.sleep(pause)
"""
# Ray refuses an id that it knows, but a job that has ended can be deleted from Ray.
_SUBMIT_IN_ONE_RUN_ONLY = f"""\
if not os.path.exists("{STATE_FOLDER}/submitting"):
    open("{STATE_FOLDER}/submitting", "w").close()
{indent(_SUBMIT, "    ")}elif state() is None:
    give_up("an earlier run may have submitted the job, and Ray does not know it")
"""
_FOLLOW = f"""\
printed = 0


async def follow():
    global printed
    read = 0
    async for text in client.tail_job_logs(job):
        sys.stdout.write(text[max(0, printed - read):])
        read += len(text)
        printed = max(printed, read)


while True:
    try:
        asyncio.run(follow())
    except Exception as error:
        say("lost the log stream: " + type(error).__name__)
    known = state()
    if known is None:
        give_up("Ray no longer knows the job")
    if known["status"] in ("SUCCEEDED", "FAILED", "STOPPED"):
        break
    time.sleep(1)
try:
    sys.stdout.write(client.get_job_logs(job)[printed:])
    with open("/dev/termination-log", "w") as result:
        result.write("{RESULT_PREFIX}" + known["status"])
except Exception as error:
    say("could not finish: " + type(error).__name__)
"""

SCRIPT = _DEFINITIONS + _CONNECT + _SUBMIT + _FOLLOW
RESTARTABLE_SCRIPT = _DEFINITIONS + _COUNT_THE_RUN + _CONNECT + _SUBMIT_IN_ONE_RUN_ONLY + _FOLLOW
"""For a sidecar that the kubelet restarts, which it does without a limit."""
