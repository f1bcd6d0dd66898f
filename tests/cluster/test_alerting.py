"""The whole pipeline on a real cluster: a failure pages, and blindness pages and stops the heartbeat."""

import asyncio
import os
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support import http
from tests.support.alerting import URL_SECRET, check_schema, metric, receivers_file
from tests.support.alerting import rig as rig
from tests.support.manifests import sleeping_cluster
from tests.support.waiting import eventually


def test_a_cluster_that_cannot_start_pages_once_and_resolves(kube, rayledger, rig, tmp_path):
    pager, hook, switch = rig.inbox(), rig.inbox(), rig.inbox()
    alertmanager = rig.alertmanager(pager)
    receivers, heartbeat = (alertmanager.as_receiver(), hook.as_webhook()), {"url": switch.url, "every": "1s"}
    file = receivers_file(tmp_path, *receivers, copy_labels=["team"], heartbeat=heartbeat)
    server = rayledger("--alerts", file)
    cluster = sleeping_cluster("ray")
    cluster["metadata"]["labels"] = {"team": "ml"}
    group = cluster["spec"]["workerGroupSpecs"][0]
    group["minReplicas"] = group["maxReplicas"] + 1
    kube.apply(cluster)

    [page] = eventually(lambda: pager.taken)
    labels, said = page["commonLabels"], page["commonAnnotations"]
    assert (labels["object"], labels["namespace"], labels["team"]) == ("raycluster/ray", kube.namespace, "ml")
    assert said["kind"] == "InvalidSpec"
    assert "minReplicas" in said["description"]
    assert "minReplicas" in server.cli(*said["why"].split()[1:])

    group["minReplicas"] = 0
    kube.apply(cluster)
    eventually(lambda: hook.story == [("firing", labels["alert"]), ("resolved", labels["alert"])])
    eventually(lambda: [each["status"] for each in pager.taken] == ["firing", "resolved"])
    assert [each["outcome"] for each in server.json("alerts")] == ["delivered"] * 4
    assert server.json("alerts", "--alerts", str(file))["pages"] == 1

    eventually(lambda: switch.taken, 15)
    assert 'kuberay_cluster_info{name="ray"' in http.request(f"{server.url}/metrics").text
    events = http.request(f"{server.url}/api/v1/events").json()["events"]
    for event in {each["event"]["type"]: each["event"] for each in events}.values():
        check_schema(event)
    assert URL_SECRET not in f"{server.log()} {events}"


@pytest.mark.full
async def test_a_hung_api_server_pages_within_30_seconds_and_stops_the_heartbeat(rayledger, rig, tmp_path):
    kubeconfig = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    api, flowing = urlsplit(kubeconfig["clusters"][0]["cluster"]["server"]), asyncio.Event()

    async def pipe(reader, writer):
        while data := await reader.read(1 << 16):
            await flowing.wait()
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        theirs = await asyncio.open_connection(api.hostname, api.port)
        await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer), return_exceptions=True)

    def until(check):
        return asyncio.to_thread(eventually, check)

    flowing.set()
    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        address = f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        kubeconfig["clusters"][0]["cluster"] |= {"server": address, "tls-server-name": api.hostname}
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        hook, switch = rig.inbox(), rig.inbox()
        file = receivers_file(tmp_path, hook.as_webhook(), heartbeat={"url": switch.url, "every": "200ms"})
        server = rayledger("--alerts", file, env={"KUBECONFIG": f"{tmp_path}/kubeconfig"}, wait=False)
        await until(lambda: switch.taken)

        flowing.clear()
        lost = time.monotonic()
        await until(lambda: metric(server, 'rayledger_heartbeat_age_seconds{component="watcher"}') > 11)
        switch.requests.clear()
        await asyncio.sleep(2)
        assert switch.requests == []
        assert "watcher: waiting for the Kubernetes API" in http.request(f"{server.url}/readyz").text
        await until(lambda: hook.taken)
        assert hook.taken[0]["data"]["kind"] == "RayledgerBlind" and 0 < hook.requests[0].at - lost < 30

        flowing.set()
        await until(lambda: switch.taken)
        await until(lambda: http.request(f"{server.url}/api/v1/gaps").json()["gaps"][-1]["until"])
        await until(lambda: hook.story[-1][0] == "resolved")
        server.kill()
