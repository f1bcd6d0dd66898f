"""Secrets are planted wherever a manifest can hold one, real Ray is made to repeat them, and none gets out."""

import asyncio
import base64
import json
import secrets

import pytest
import yaml

from rayledger_proto.logs import LogChunk
from rayledger_query.http_ledger import HttpLedger, HttpTransport
from rayledger_query.ledger import LogQuery
from rayledger_query.pagination import log_chunks
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.log_stream import LogStream
from rayledger_runtime.settings import Settings
from rayledger_storage.file import open_ledger
from tests.support import http
from tests.support.alerting import receivers_file
from tests.support.alerting import rig as rig
from tests.support.jobs import await_status, ray_job, submitter_pods
from tests.support.kube import condition, name_of
from tests.support.manifests import SLEEPER, app_code, ray_cluster, ray_service
from tests.support.ray import dashboard, head_pod, serve_apps
from tests.support.serving import PATIENCE
from tests.support.traces import from_api, in_file, in_stream, web_pages
from tests.support.waiting import eventually

IN_SERVICE = ("head-env", "worker-env", "serve-env", "serve-args", "signed-url")
IN_JOB = ("job-env", "entrypoint", "job-url")
# No pattern knows this shape, so a message that quotes one without its name is clean only if the value is known.
CANARIES = {place: f"c{secrets.token_hex(8)}" for place in (*IN_SERVICE, *IN_JOB, "last-applied", "refused-url")}
APPLICATIONS = "/api/serve/applications/"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def bare(*places):
    return " ".join(CANARIES[place] for place in places)


def signed(place):
    """Only ever text: nothing fetches it."""
    return f"https://models.example.invalid/weights?X-Amz-Expires=60&X-Amz-Signature={CANARIES[place]}"


def serve_config(**runtime_env):
    app = {
        "name": "hello",
        "import_path": "app_hello:app",
        "args": {"api_key": CANARIES["serve-args"], "weights": signed("signed-url")},
        "runtime_env": {"env_vars": {"HF_TOKEN": CANARIES["serve-env"]}, **runtime_env},
    }
    return {"applications": [app]}


def leaky_service():
    """Its app fails with an error that quotes its secrets, and a sidecar prints them and dies."""
    code = app_code("hello")
    code["data"]["app_hello.py"] = f"raise RuntimeError('app cannot log in with {bare(*IN_SERVICE)}')"
    service = ray_service()
    service["spec"]["serveConfigV2"] = yaml.safe_dump(serve_config())
    cluster = service["spec"]["rayClusterConfig"]
    head, worker = (each["template"]["spec"] for each in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]))
    head["containers"][0]["env"].append({"name": "DB_PASSWORD", "value": CANARIES["head-env"]})
    worker["containers"][0]["env"].append({"name": "QUEUE_SECRET", "value": CANARIES["worker-env"]})
    code["data"]["last-words"] = f"sidecar cannot log in with {bare(*IN_SERVICE)}\n"
    once = "[ -e /state/died ] && exec sleep 3600; touch /state/died; cat /apps/last-words; exit 1"
    sidecar = {"name": "sidecar", "image": SLEEPER, "command": ["sh", "-c", once]}
    mounts = [{"name": "apps", "mountPath": "/apps"}, {"name": "state", "mountPath": "/state"}]
    head["containers"].append(sidecar | {"volumeMounts": mounts, "terminationMessagePolicy": "FallbackToLogsOnError"})
    head["volumes"].append({"name": "state", "emptyDir": {}})
    # An earlier version, whose secret has no telling name and is nowhere else.
    earlier = {"kind": "RayService", "spec": {"note": CANARIES["last-applied"]}}
    service["metadata"]["annotations"] = {LAST_APPLIED: json.dumps(earlier)}
    return code, service


def leaky_job(cluster):
    """The driver prints its secrets and its head's. Ray's message and the submitter's log repeat that."""
    script = 'echo driver cannot log in with "$JOB_TOKEN" "$DB_PASSWORD" "$2" "${3##*=}"; exit 1'
    entrypoint = f"sh -c '{script}' train --api-key {CANARIES['entrypoint']} '{signed('job-url')}'"
    runtime_env = f"env_vars: {{JOB_TOKEN: {CANARIES['job-env']}}}"
    return ray_job("train", entrypoint, runtimeEnvYAML=runtime_env, clusterSelector={"ray.io/cluster": cluster})


def found_in(text):
    """The places whose canary is in the text, as it is or in base64."""

    def forms(value):
        encoded = (base64.b64encode(bytes(shift) + value.encode()).decode()[4:-4] for shift in range(3))
        return value, *encoded

    return {place for place, value in CANARIES.items() if any(form in text for form in forms(value))}


def saved_logs(nats_url, url, *files):
    """Uncompressed, from NATS, the API and each file."""

    async def in_nats():
        found, position = [], None
        async with Bus.connect(Settings(nats_url=nats_url), "test") as bus:
            while messages := await LogStream(bus).after(position):
                found, position = found + [LogChunk.unpack(packed) for _, packed in messages], messages[-1][0]
        return found

    chunks = [*asyncio.run(in_nats()), *log_chunks(HttpLedger(HttpTransport(url), None), LogQuery())]
    for file in files:
        with open_ledger(file, None) as ledger:
            chunks += log_chunks(ledger, LogQuery())
    return "\n".join(chunk.model_dump_json() for chunk in chunks)


def joined(records):
    return b"\n".join(record.raw for record in records).decode()


@pytest.mark.full
def test_no_canary_gets_out(kube, rayledger, ray_image, rig, tmp_path):
    ray_image()
    hook, chat = rig.inbox(), rig.inbox()
    routes = [{"to": ["hook", "chat"], "severity": ["critical", "warning", "info"]}]
    receivers = receivers_file(tmp_path, hook.as_webhook(), chat.as_slack(), routes=routes)
    ledger = rayledger("--capture-logs", "--alerts", receivers, "--nats-url", rig.nats.url)

    def await_recorded(text):
        eventually(lambda: text in json.dumps(from_api(ledger.url, "events")), PATIENCE, interval=2, what=text)

    kube.apply(*leaky_service())
    assert found_in(json.dumps(kube.get("rayservice", "ray"))) == {*IN_SERVICE, "last-applied"}
    error = eventually(lambda: serve_apps(kube)["hello"]["message"], PATIENCE, interval=2)
    assert found_in(error) == set(IN_SERVICE)
    head = head_pod(kube)
    assert found_in(kube.logs(head, "sidecar", previous=True)) == found_in(str(head["status"])) == set(IN_SERVICE)

    kube.apply(leaky_job(head["metadata"]["labels"]["ray.io/cluster"]))
    assert found_in(json.dumps(kube.get("rayjob", "train")["spec"])) == set(IN_JOB)
    job_id = await_status(kube, "train", jobDeploymentStatus="Failed")["jobId"]
    assert found_in(dashboard(kube, f"/api/jobs/{job_id}").json()["message"]) == {*IN_JOB, "head-env"}
    eventually(lambda: found_in(kube.logs(submitter_pods(kube, "train")[0])) == {*IN_JOB, "head-env"})

    # Ray refuses the scheme before it would fetch anything, and quotes the URL.
    refused = serve_config(working_dir=f"nowhere://ci:{CANARIES['refused-url']}@code.example.invalid/app.zip")
    refusal = dashboard(kube, APPLICATIONS, "PUT", refused)
    assert (refusal.status, "refused-url" in found_in(refusal.text)) == (400, True), refusal
    eventually(lambda: "RuntimeError" in str(hook.taken), PATIENCE)
    kube.patch("rayservice", "ray", {"spec": {"serveConfigV2": yaml.safe_dump(refused)}})
    eventually(lambda: condition(kube.get("rayservice", "ray"), "Stalled")["reason"] == "ServeConfigRejected")
    await_recorded("Ray refused the config")

    ledger.cli("export", "--logs", "-f", tmp_path / "export")
    incidents = ledger.json("incidents")
    questions = [
        *((command, each["id"]) for each in incidents for command in ("why", "postmortem")),
        *((command, name) for name in ("rayservice/ray", "rayjob/train") for command in ("timeline", "show", "logs")),
        ("show", f"pod/{name_of(head)}"),
    ]
    statuses = [each.get("status") for kind in ("rayservice", "raycluster", "rayjob") for each in kube.list(kind)]
    whole = {
        "the stream": joined(in_stream(rig.nats.url)),
        "the ledger's rows": joined(in_file(ledger.data_dir / "ledger.db")),
        "an export": joined(in_file(tmp_path / "export")),
        "the API": json.dumps([from_api(ledger.url, route) for route in ("events", "objects", "gaps")]),
    }
    saved = saved_logs(rig.nats.url, ledger.url, ledger.data_dir / "ledger.db", tmp_path / "export")
    told = {
        "webhooks": str(hook.taken),
        "Slack": str(chat.taken),
        "the web page": "\n".join(web_pages(ledger.url, 60).values()),
        "commands": "\n".join(ledger.cli(*question) for question in questions),
        "statuses and Events": json.dumps([statuses, kube.events()]),
    }
    files = (file for folder in (ledger.data_dir, rig.nats.data) for file in folder.rglob("*") if file.is_file())
    rest = {
        "saved logs": saved,
        "the log": ledger.log(),
        "metrics": http.request(f"{ledger.url}/metrics").text,
        "files on disk": "\n".join(file.read_text(errors="replace") for file in files),
    }
    assert {name: places for name, text in (whole | told | rest).items() if (places := found_in(text))} == {}

    # What quoted the canaries did arrive, so the searches above had something to find.
    for who, count in (("app", 5), ("sidecar", 5), ("driver", 4)):
        sentence = f"{who} cannot log in with {' '.join(['[masked]'] * count)}"
        assert [name for name, text in whole.items() if sentence not in text] == [], sentence
    assert saved.count(f"driver cannot log in with {' '.join(['[masked]'] * 4)}") >= 4
    quoting = [name for name, text in told.items() if "cannot log in with [masked]" in text]
    assert quoting == ["the web page", "commands", "statuses and Events"]
    logs = [each["event"]["data"].get("log") or "" for each in from_api(ledger.url, "events")]
    assert any("sidecar cannot log in" in log for log in logs)
    assert "incident opened" in rest["the log"]


@pytest.mark.full
def test_a_password_from_a_secret_that_a_job_prints_is_recorded_nowhere(kube, rayledger, ray_image, rig, tmp_path):
    """`manage` reads the Secret and scrubs it. An `observe` beside it, with default settings, keeps the outline."""
    ray_image()
    password = f"c{secrets.token_hex(8)}"
    hook, chat = rig.inbox(), rig.inbox()
    routes = [{"to": ["hook", "chat"], "severity": ["critical", "warning", "info"]}]
    receivers = receivers_file(tmp_path, hook.as_webhook(), chat.as_slack(), routes=routes)
    managing, observing = rayledger(), rayledger("--alerts", receivers, "--nats-url", rig.nats.url, mode="observe")

    cluster = ray_cluster()
    head = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    reference = {"secretKeyRef": {"name": "db", "key": "password"}}
    head["containers"][0]["env"].append({"name": "DB", "valueFrom": reference})
    # Its termination message reaches the watcher whole, as no status that `manage` writes does.
    once = '[ -e /state/died ] && exec sleep 3600; touch /state/died; echo "sidecar saw $password"; exit 1'
    sidecar = {
        "name": "sidecar",
        "image": SLEEPER,
        "command": ["sh", "-c", once],
        "envFrom": [{"secretRef": {"name": "db"}}],
    }
    mounts = [{"name": "state", "mountPath": "/state"}]
    head["containers"].append(sidecar | {"volumeMounts": mounts, "terminationMessagePolicy": "FallbackToLogsOnError"})
    head["volumes"].append({"name": "state", "emptyDir": {}})
    entrypoint = """python -c 'import os, subprocess; subprocess.run(["false", os.environ["DB"]], check=True)'"""
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": password}}
    kube.apply(secret, cluster, ray_job("etl", entrypoint, mode="HTTPMode"))

    job_id = await_status(kube, "etl", jobDeploymentStatus="Failed")["jobId"]
    assert password in dashboard(kube, f"/api/jobs/{job_id}").json()["message"]
    assert password in str(head_pod(kube)["status"])
    eventually(lambda: "CalledProcessError" in str(hook.taken) and "CalledProcessError" in str(chat.taken), PATIENCE)

    recorded = {}
    for ledger in (managing, observing):
        eventually(lambda ledger=ledger: "CalledProcessError" in ledger.cli("why", "rayjob/etl"))
        ledger.cli("export", "-f", export := ledger.data_dir / "export")
        recorded[ledger] = joined(in_file(export))
        files = [file.read_text(errors="replace") for file in ledger.data_dir.rglob("*") if file.is_file()]
        assert not any(password in text for text in (recorded[ledger], ledger.log(), *files))
    told = [
        str(hook.taken),
        str(chat.taken),
        joined(in_stream(rig.nats.url)),
        json.dumps([kube.list("rayjob"), kube.events()]),
    ]
    assert not any(password in text for text in told)

    assert "['false', '[masked]']" in recorded[managing]
    assert "sidecar saw [masked]" in recorded[managing]
    assert "subprocess.CalledProcessError: [...] returned non-zero exit status 1." in recorded[observing]
