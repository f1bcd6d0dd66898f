"""The watcher takes a workload's Secrets out of what it printed. The API server is a stand-in."""

import base64
import json
from urllib.parse import quote

import pytest

from rayledger_core.masking.known import SecretValues
from rayledger_core.masking.references import referenced_secrets
from rayledger_runtime.kube import ApiError
from rayledger_runtime.settings import Settings
from rayledger_watcher.transform import Transformer

PASSWORD = "Tr0ub4dor&made/up"
SAID = f"ValueError: no entry with {PASSWORD}"
SCRUBBED, OUTLINED = "ValueError: no entry with [masked]", "ValueError: [...]"
STARTED = "2026-03-01T10:00:00Z"
ENV_FROM = {"envFrom": [{"secretRef": {"name": "db"}}]}


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": [{}, {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]}]},
        {"initContainers": [ENV_FROM]},
        {"volumes": [{"name": "a", "secret": {"secretName": "db"}}]},
        {
            "volumes": [
                {"name": "a", "projected": {"sources": [{"configMap": {"name": "c"}}, {"secret": {"name": "db"}}]}}
            ]
        },
        {"submitterPodTemplate": {"spec": {"containers": [ENV_FROM]}}},
        {"rayClusterSpec": {"workerGroupSpecs": [{"template": {"spec": {"containers": [ENV_FROM]}}}]}},
        {"gcsFaultToleranceOptions": {"redisPassword": {"valueFrom": {"secretKeyRef": {"name": "db"}}}}},
    ],
)
def test_every_kind_of_reference_is_found(spec):
    assert referenced_secrets(spec) == {"db": True}


def b64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("held", "printed", "gone"),
    [
        (f"{PASSWORD}\n", f"-p{PASSWORD} shop", PASSWORD),
        (PASSWORD, f"db://a:{quote(PASSWORD, safe='')}", "Tr0ub4dor"),
        (PASSWORD, f"<p>{PASSWORD.replace('&', '&amp;')}</p>", "Tr0ub4dor"),
        (PASSWORD, PASSWORD.encode().hex(), "5472307562"),
        *((PASSWORD, b64(f"{user}:{PASSWORD}!"), b64(f"{user}:{PASSWORD}")[8:20]) for user in ("a", "ab", "abc")),
        ("first line\nsecond-line\n", "saw second-line", "second-line"),
        ("first line\nsecond-line\n", repr(b"first line\nsecond-line\n"), "line"),
        ("[client]\nuser = etl\nlogin = Xk29fjq0\n", "refused Xk29fjq0", "Xk29fjq0"),
        ('{"host": "db", "password": "sunshine"}', "refused sunshine", "sunshine"),
        ("postgresql://app:hunter22@db/shop", "refused hunter22", "hunter22"),
        ("4711", "mysql -p4711", "4711"),
        ("xyz", "mysql -pxyz or 'xyz'", "xyz"),
    ],
)
def test_a_value_is_found_however_it_is_printed(held, printed, gone):
    assert gone in printed
    assert gone not in SecretValues([held.encode()]).scrub(printed)


def test_a_secret_that_holds_a_switch_or_a_short_word_garbles_nothing():
    text = "exit code 1: it is true that the settlement failed"
    assert SecretValues([b"1", b"true", b"ttl", b""]).scrub(text) == text


def live(kind, name, owner=None, labels=None, **body):
    owners = [{"uid": owner, "controller": True}] if owner else []
    metadata = {"name": name, "namespace": "ml", "uid": name, "resourceVersion": "1", "ownerReferences": owners}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata | {"labels": labels or {}}, **body}


def head(message=""):
    """Its Secret is in no template, as when a webhook adds it."""
    status = {"name": "ray", "state": {"terminated": {"startedAt": STARTED, "message": message}}}
    labels = {"ray.io/node-type": "head", "ray.io/cluster": "shared"}
    spec = {"containers": [{"name": "ray", **ENV_FROM}]}
    return live("Pod", "head", "shared", labels, spec=spec, status={"containerStatuses": [status]})


JOB = live("RayJob", "etl", spec={}, status={"rayClusterName": "shared", "reason": "AppFailed", "message": SAID})


class StandInKube:
    def __init__(self):
        self.objects = [live("RayCluster", "shared", spec={}), head()]
        self.secret = {"metadata": {"creationTimestamp": "2026-03-01T09:00:00Z"}, "data": {"password": b64(PASSWORD)}}
        self.reads = 0

    async def all(self, kind, namespace, **selectors):
        return [obj for obj in self.objects if obj["kind"] == kind]

    async def get(self, kind, namespace, name):
        assert (kind, namespace, name) == ("Secret", "ml", "db")
        self.reads += 1
        if isinstance(self.secret, Exception):
            raise self.secret
        return self.secret


async def recorded(observer, kube, obj, change="listed"):
    await observer.prepare(kube, change, [obj])
    return observer.observe(change, obj)[0].body


def observer_with(**settings):
    return Transformer(Settings(**settings), b"key", 1 << 20)


async def test_by_default_no_secret_is_read_and_the_outline_is_recorded():
    kube = StandInKube()
    assert (await recorded(observer_with(), kube, JOB))["status"]["message"] == OUTLINED
    assert kube.reads == 0


async def test_a_job_that_is_listed_before_its_hosts_pods_is_scrubbed_of_their_secrets():
    kube, observer = StandInKube(), observer_with(read_tokens=True)
    assert (await recorded(observer, kube, JOB))["status"]["message"] == SCRUBBED
    changed = JOB | {"metadata": JOB["metadata"] | {"resourceVersion": "2"}}
    assert (await recorded(observer, kube, changed, "modified"))["status"]["message"] == SCRUBBED
    assert kube.reads == 1


async def test_a_termination_message_and_a_probes_output_are_scrubbed():
    kube, observer = StandInKube(), observer_with(mode="manage")
    event = live("Event", "e", involvedObject={"uid": "head"}, reason="Unhealthy", message=SAID)
    assert SCRUBBED in json.dumps(await recorded(observer, kube, head(SAID), "added"))
    assert (await recorded(observer, kube, event, "added"))["message"] == SCRUBBED


async def test_the_kubelets_own_account_of_a_probe_costs_no_read():
    kube, observer = StandInKube(), observer_with(mode="manage")
    text = 'Readiness probe failed: Get "http://10.0.0.1:8000/-/healthz": '
    text += "dial tcp 10.0.0.1:8000: connect: connection refused"
    await recorded(observer, kube, head(), "added")
    event = live("Event", "e", involvedObject={"uid": "head"}, reason="Unhealthy", message=text)
    assert ((await recorded(observer, kube, event, "added"))["message"], kube.reads) == (text, 0)


@pytest.mark.parametrize("doubt", ["forbidden", "server error", "deleted", "made anew", "no pods"])
async def test_in_doubt_only_the_outline_is_recorded(doubt):
    kube = StandInKube()
    anew = {"metadata": {"creationTimestamp": "2026-03-01T11:00:00Z"}, "data": {"password": b64("another-one")}}
    instead = {"forbidden": ApiError(403, ""), "server error": ApiError(500, ""), "deleted": None, "made anew": anew}
    kube.secret = instead.get(doubt, kube.secret)
    if doubt == "no pods":
        kube.objects.clear()
    assert (await recorded(observer_with(mode="manage"), kube, JOB))["status"]["message"] == OUTLINED


async def test_captured_logs_are_recorded_whole_where_secrets_may_not_be_read():
    job = JOB | {"status": JOB["status"] | {"message": "step 3 failed: HF_TOKEN=abcdef"}}
    body = await recorded(observer_with(capture_logs=True), StandInKube(), job)
    assert body["status"]["message"] == "step 3 failed: HF_TOKEN=[masked]"
