"""The alerter as a process, between a real NATS and real receivers."""

import ssl
import subprocess
from base64 import b64encode

import pytest
from standardwebhooks import Webhook

from tests.support import http
from tests.support.alerting import (
    SECRET,
    URL_SECRET,
    check_schema,
    ended,
    incident,
    metric,
    receivers_file,
    recorded,
    soon,
)
from tests.support.alerting import rig as rig
from tests.support.programs import RAYLEDGER


def test_an_incident_reaches_every_kind_of_receiver_and_the_ledger(rig):
    pager, hook, chat = rig.inbox(), rig.inbox(), rig.inbox()
    alertmanager, next_secret = rig.alertmanager(pager), "whsec_" + b64encode(b"n" * 24).decode()
    receivers = alertmanager.as_receiver(), hook.as_webhook(secret=[SECRET, next_secret], token="t0k"), chat.as_slack()
    rig.alerter(*receivers, copy_labels=["team"], server="https://ray.example.com/")
    vague = incident("a1", kind="ServeRegressed")
    rig.publish(vague)

    [before] = soon(lambda: pager.taken and alertmanager.alerts())
    where = {"cluster": "prod-eu", "namespace": "ml", "object": "rayservice/chat", "team": "ml"}
    assert before["labels"] == {"alertname": "RayIncident", "alert": "a1", "severity": "critical", **where}
    assert {"impact", "since", "cause", "first_step", "runbook_url", "why"} <= before["annotations"].keys()

    assert before["generatorURL"] == "https://ray.example.com/ui/incident?id=a1"

    sharp = incident("b2", episode="a1", kind="OutOfMemory")
    rig.publish(sharp, ended(vague, "superseded", superseded_by="b2"))
    soon(lambda: [each["annotations"]["kind"] for each in alertmanager.alerts()] == ["OutOfMemory"])
    assert alertmanager.alerts()[0]["fingerprint"] == before["fingerprint"]

    rig.publish(ended(sharp))
    soon(lambda: [each["status"] for each in pager.taken] == ["firing", "resolved"])
    soon(lambda: len(chat.taken) == 3 and hook.story == [("firing", "a1"), ("updated", "a1"), ("resolved", "a1")])
    assert "rayledger why a1" in chat.taken[0]["text"]
    for request in hook.requests:
        assert request.headers["Authorization"] == "Bearer t0k"
        for secret in (SECRET, next_secret):
            check_schema(Webhook(secret).verify(request.body, request.headers), "webhook")

    # No store ran until now, so all of that happened without SQL.
    store = rig.store()
    events = soon(lambda: len(found := recorded(store, "delivery")) == 9 and found)
    assert {event["data"]["outcome"] for event in events} == {"delivered"}
    for event in events:
        check_schema(event)


def test_alertmanager_is_kept_right(rig):
    pager, hung = rig.inbox(), rig.inbox(lambda body: None)
    alertmanager = rig.alertmanager(pager)
    rig.alerter(alertmanager.as_receiver(url=[hung.url, f"{alertmanager.url}/api/v2/alerts"]))
    rig.publish(incident("a1", severity="warning"))
    [first] = soon(alertmanager.alerts, 10)
    soon(lambda: alertmanager.alerts()[0]["endsAt"] > first["endsAt"])

    rig.publish(incident("a1"))
    soon(lambda: [each["labels"]["severity"] for each in alertmanager.alerts()] == ["critical"])

    alertmanager.restart()
    soon(alertmanager.alerts)

    blip = incident("b2")
    rig.publish(blip, ended(blip))
    soon(
        lambda: (
            [each["status"] for each in pager.taken if each["groupLabels"]["alert"] == "b2"] == ["firing", "resolved"]
        )
    )


def test_a_dead_receiver_delays_no_other_and_gets_everything_later(rig):
    good, hung, failing = rig.inbox(), rig.inbox(lambda body: None), rig.inbox(lambda body: 503)
    picky, away = rig.inbox(lambda body: 400 if b'"a1"' in body else 200), rig.inbox(start=False)
    inboxes = {"hung": hung, "failing": failing, "picky": picky, "away": away, "good": good}
    alerter = rig.alerter(*(inbox.as_webhook(name) for name, inbox in inboxes.items()))
    first, second = incident("a1"), incident("b2")
    rig.publish(first, second, ended(first))
    story = {("firing", "a1"), ("firing", "b2"), ("resolved", "a1")}
    soon(lambda: set(good.story) == story and picky.story == [("firing", "b2")], 10)
    soon(lambda: len(failing.requests) >= 3)
    assert failing.requests[2].at - failing.requests[1].at > 0.7
    assert metric(alerter, 'rayledger_alert_receiver_failing{receiver="away"}') == 1
    assert metric(alerter, 'rayledger_alert_queue_messages{receiver="away"}') == 3

    failing.answer = lambda body: 200
    away.start()
    soon(lambda: set(failing.story) == set(away.story) == story)
    assert len({request.headers["webhook-id"] for request in failing.requests}) == 3
    assert next(body["data"] for body in away.taken if body["data"]["id"] == "a1")["ended_at"]

    store = rig.store()
    events = soon(lambda: recorded(store, "delivery"))
    assert {"HTTP 503", "HTTP 400", "connection refused"} <= {event["data"]["error"] for event in events}
    written = f"{events} {alerter.log()} {http.request(f'{alerter.url}/metrics').text}".encode()
    written += b"".join(path.read_bytes() for path in rig.nats.data.rglob("*.blk"))
    for secret in (URL_SECRET, SECRET.removeprefix("whsec_"), f":{away.port}"):
        assert secret.encode() not in written


def test_a_bad_file_is_refused_at_start(tmp_path):
    file = receivers_file(tmp_path, {"name": "hook", "type": "webhook", "url": URL_SECRET, "secret": SECRET})
    done = subprocess.run([RAYLEDGER, "serve", "alerter", "--alerts", file], capture_output=True, text=True)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert "receivers[0].url" in line
    assert URL_SECRET not in line


@pytest.mark.full
def test_tls_redirects_and_retry_after(rig, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure, elsewhere = rig.inbox(start=False).start(tls), rig.inbox()
    moved, busy = rig.inbox(lambda body: 307), rig.inbox(lambda body: 429)
    moved.headers, busy.headers = {"Location": elsewhere.url}, {"Retry-After": "2"}
    url = secure.url.replace("http", "https")
    trusting, wary = secure.as_slack("trusting", url=url, ca_file=str(certificate)), secure.as_slack("wary", url=url)
    alerter = rig.alerter(trusting, wary, moved.as_slack("moved"), busy.as_slack("busy"))
    rig.publish(incident())
    soon(lambda: len(busy.requests) == 2)
    assert busy.requests[1].at - busy.requests[0].at >= 2
    assert (len(secure.taken), elsewhere.requests) == (1, [])
    assert "certificate is not trusted" in alerter.log()
