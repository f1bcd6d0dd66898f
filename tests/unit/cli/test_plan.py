"""`rayledger plan`, over objects as another operator has left them."""

from collections import Counter
from datetime import timedelta

import pytest

from rayledger.planning import page
from rayledger.planning.report import report_on
from rayledger_core import builders
from rayledger_core.engine.dry_run import DryRun
from rayledger_core.ray import labels
from rayledger_core.state.objects import format_time
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed, ServeState
from rayledger_runtime.settings import Settings
from rayledger_watcher.transform import Transformer
from tests.support.building import GROUP, HEAD_RAY, edited
from tests.support.jobs import ray_job
from tests.support.ledger import START
from tests.support.manifests import ray_cluster, ray_service
from tests.support.scenes import app

POLICY = Policy(mode="manage")
KINDS = ("RayService", "RayJob", "RayCluster", "Pod", "Service", "EndpointSlice", "Job")


def stored(obj, **fields):
    name, created = obj["metadata"]["name"], format_time(START - timedelta(hours=1))
    obj["metadata"] |= {"namespace": "ml", "uid": f"{obj['kind']}/{name}", "creationTimestamp": created}
    obj["metadata"] |= {"resourceVersion": "1", "generation": 1}
    for port in obj["spec"].get("ports", ()):
        port["targetPort"] = port["port"]
    return obj | fields


def running(pod):
    container = {"name": pod["spec"]["containers"][0]["name"], "ready": True, "state": {"running": {}}}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"phase": "Running", "podIP": "192.0.2.1", "conditions": ready, "containerStatuses": [container]}
    if labels.SERVE in pod["metadata"]["labels"]:
        pod["metadata"]["labels"][labels.SERVE] = "true"
    return stored(pod, status=status)


def with_children(cluster, workers=1):
    cluster, name = stored(cluster), cluster["metadata"]["name"]
    pods = [builders.head_pod(cluster, POLICY, name=f"{name}-head")]
    for index in range(workers):
        pods.append(builders.worker_pod(cluster, POLICY, name=f"{name}-{index}", group="small", replica_index=index))
    return [cluster, *map(running, pods), *map(stored, builders.cluster_services(cluster, POLICY))]


def serving():
    status = {"observedGeneration": 1, "activeServiceStatus": {"rayClusterName": "chat-a"}}
    service = stored(ray_service("chat", workers=1), status=status)
    cluster, *rest = with_children(builders.service_cluster(service, name="chat-a"))
    fronts = (
        build(service, cluster, POLICY) for build in (builders.service_head_service, builders.service_serve_service)
    )
    return [service, cluster, *rest, *map(stored, fronts)]


def plan(objects, *, apps=None):
    """`apps` is what each head says that it runs; with None they are not asked."""
    observer, run = Transformer(Settings(), b"key", 1 << 20), DryRun(START, POLICY)
    listed = [each for obj in objects for each in observer.observe("listed", obj)]
    counts = dict.fromkeys(KINDS, 0) | Counter(each.ref.kind for each in listed)
    run.apply([SnapshotBegan(snapshot="s", reason="test"), *listed, SnapshotEnded(snapshot="s", counts=counts)])
    for cluster in run.view.objects.of_kind("RayCluster") if apps is not None else ():
        answer = {"restarts": 0, "route": "direct", "incarnation": "1", "serve": ServeState(apps=apps)}
        run.apply([HeadProbed(cluster=cluster.ref, head=run.view.objects.head(cluster).ref, **answer)])
    return report_on(run)


def said(report, level):
    return [step.text for steps in report.objects.values() for step in steps if step.level == level]


def test_healthy_objects_only_get_marks(capsys):
    report = plan([*serving(), *with_children(ray_cluster(workers=1))], apps={"hello": app()})
    assert set(report.counts) == {"bookkeeping"}
    assert any("send it only if they differ" in text for text in said(report, "bookkeeping"))
    page.show(report, everything=False)
    assert "Ready to take over 2 objects: 0 deletions, 0 changes, 0 warnings." in capsys.readouterr().out


def test_it_looks_past_the_adoption_to_a_config_that_would_be_sent():
    assert said(plan(serving(), apps={}), "change") == ["send the Serve config to raycluster/chat-a"]


def test_a_head_that_was_not_heard_is_admitted():
    assert said(plan(serving()), "warning") == ["cannot tell whether chat-a would be sent the Serve config"]


def test_pods_that_would_go_or_come_are_told_once():
    objects = with_children(ray_cluster(workers=1))
    edited(objects[0], {f"{GROUP}/groupName": "large", f"{GROUP}/replicas": 3})
    report = plan(objects)
    assert said(report, "delete") == ["delete pod/ray-0"]
    assert said(report, "change") == ["create 3 pods in group large"]
    assert page.as_json(report)["ok"]


def test_an_update_shows_its_fields_without_the_servers_defaults():
    objects = with_children(ray_cluster(workers=1))
    spec = objects[-1]["spec"]
    spec |= {"sessionAffinity": "None", "ports": [port for port in spec["ports"] if port["name"] != "client"]}
    [[step, *_]] = plan(objects).objects.values()
    assert (step.text, step.details) == ("update service/ray-head-svc", ("+ spec.ports[client]: 10001",))


def test_an_unsupported_field_blocks_and_is_named_once():
    service, cluster, *rest = serving()
    service["spec"]["rayClusterConfig"]["tlsOptions"] = cluster["spec"]["tlsOptions"] = {"enabled": True}
    report = plan([service, cluster, *rest], apps={"hello": app()})
    [blocker] = said(report, "blocker")
    assert blocker.startswith("spec.rayClusterConfig.tlsOptions")
    assert not page.as_json(report)["ok"]


def test_a_fault_in_a_services_cluster_alone_blocks():
    service, cluster, *rest = serving()
    cluster["metadata"]["labels"]["volcano.sh/queue-name"] = "added-by-a-webhook"
    [blocker] = said(plan([service, cluster, *rest]), "blocker")
    assert blocker.startswith("raycluster/chat-a: ")


@pytest.mark.parametrize("created", [True, False])
def test_a_pending_upgrade_blocks(created):
    service, *rest = serving()
    service["status"]["pendingServiceStatus"] = {"rayClusterName": "chat-b"}
    pending = with_children(builders.service_cluster(service, name="chat-b")) if created else []
    assert said(plan([service, *rest, *pending]), "blocker") == ["an upgrade from chat-a to chat-b is pending"]


@pytest.mark.parametrize(("generation", "level"), [(2, "blocker"), (1, "warning")])
def test_a_difference_from_the_cluster_blocks_only_if_kuberay_has_not_seen_the_edit(generation, level):
    service, cluster, *rest = serving()
    edited(cluster, {f"{HEAD_RAY}/image": "earlier:1"})
    service["metadata"]["generation"] = generation
    report = plan([service, cluster, *rest], apps={"hello": app()})
    assert "spec.rayClusterConfig" in said(report, level)[0]
    assert page.as_json(report)["ok"] == (level == "warning")


@pytest.mark.parametrize(("state", "level"), [("Running", "blocker"), ("Complete", "warning")])
def test_an_invalid_job_blocks_unless_it_is_over(state, level):
    job = stored(ray_job("train", "true", jobId="a/b"), status={"jobDeploymentStatus": state})
    assert said(plan([job]), level)[0].startswith("spec.jobId")


def test_a_job_that_would_be_failed_is_shown():
    status = {"jobDeploymentStatus": "Running", "jobId": "1", "rayClusterName": "ray"}
    assert said(plan([stored(ray_job("train", "true"), status=status)]), "change") == [
        "move rayjob/train from Running to Failed"
    ]


def test_what_kueue_runs_elsewhere_is_left_out():
    cluster = edited(ray_cluster(), {"spec/managedBy": "kueue.x-k8s.io/multikueue", "spec/networkPolicy": {}})
    assert plan([stored(cluster)]).objects == {}
