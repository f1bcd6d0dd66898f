"""`rayledger plan`, over objects as another operator has left them."""

from collections import Counter
from datetime import timedelta

import pytest

from rayledger.commands.plan import print_plan
from rayledger_core.builders.clusters import service_cluster
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.builders.services import cluster_services, service_head_service, service_serve_service
from rayledger_core.engine.dry_run import DryRun
from rayledger_core.kube.timestamps import format_time
from rayledger_core.ray import labels
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed, ServeState
from rayledger_query.takeover.plan import plan_takeover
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
    pods = [head_pod(cluster, POLICY, name=f"{name}-head")]
    for index in range(workers):
        pods.append(worker_pod(cluster, POLICY, name=f"{name}-{index}", group="small", replica_index=index))
    return [cluster, *map(running, pods), *map(stored, cluster_services(cluster, POLICY))]


def serving():
    status = {"observedGeneration": 1, "activeServiceStatus": {"rayClusterName": "chat-a"}}
    service = stored(ray_service("chat", workers=1), status=status)
    cluster, *rest = with_children(service_cluster(service, name="chat-a"))
    services = (build(service, cluster, POLICY) for build in (service_head_service, service_serve_service))
    return [service, cluster, *rest, *map(stored, services)]


def plan(objects, *, apps=None, refusals=None, **more):
    """`apps` is what each head says that it runs; with None they are not asked."""
    transformer, run = Transformer(Settings(), b"key", 1 << 20), DryRun(START, POLICY)
    listed = [each for obj in objects for each in transformer.observe("listed", obj)]
    counts = dict.fromkeys(KINDS, 0) | Counter(each.ref.kind for each in listed)
    unseen = {kind: f"HTTP {status}" for kind, status in (refusals or {}).items()}
    ended = SnapshotEnded(snapshot="s", counts=counts, unseen=unseen, refusals=refusals or {})
    run.apply([SnapshotBegan(snapshot="s", reason="test"), *listed, ended])
    for cluster in run.view.objects.of_kind("RayCluster") if apps is not None else ():
        answer = {"restarts": 0, "route": "direct", "incarnation": "1", "serve": ServeState(apps=apps)}
        run.apply([HeadProbed(cluster=cluster.ref, head=run.view.objects.head(cluster).ref, **answer)])
    return plan_takeover(run, **more)


def texts(report, level):
    return [step.text for each in report.objects for step in each.steps if step.level == level]


def test_healthy_objects_only_get_annotations(capsys):
    report = plan([*serving(), *with_children(ray_cluster(workers=1))], apps={"hello": app()})
    assert {level for level, count in report.counts.items() if count} == {"bookkeeping"}
    assert any("send it only if they differ" in text for text in texts(report, "bookkeeping"))
    print_plan(report, everything=False)
    assert "Ready to take over 2 objects: 0 deletions, 0 changes, 0 warnings." in capsys.readouterr().out


def test_it_looks_past_the_adoption_to_a_config_that_would_be_sent():
    assert texts(plan(serving(), apps={}), "change") == ["send the Serve config to raycluster/chat-a"]


def test_it_warns_of_a_head_that_did_not_answer():
    assert texts(plan(serving()), "warning") == ["cannot tell whether chat-a would be sent the Serve config"]


def test_pods_that_would_go_or_come_are_listed_once():
    objects = with_children(ray_cluster(workers=1))
    edited(objects[0], {f"{GROUP}/groupName": "large", f"{GROUP}/replicas": 3})
    report = plan(objects)
    assert texts(report, "delete") == ["delete pod/ray-0"]
    assert texts(report, "change") == ["create 3 pods in group large"]
    assert report.ok


def test_an_update_shows_its_fields_without_the_servers_defaults():
    objects = with_children(ray_cluster(workers=1))
    spec = objects[-1]["spec"]
    spec |= {"sessionAffinity": "None", "ports": [port for port in spec["ports"] if port["name"] != "client"]}
    [cluster] = plan(objects).objects
    step = cluster.steps[0]
    assert (step.text, step.details) == ("update service/ray-head-svc", ("+ spec.ports[client]: 10001",))


def test_an_unsupported_field_blocks_and_is_named_once():
    service, cluster, *rest = serving()
    for spec in (service["spec"]["rayClusterConfig"], cluster["spec"]):
        spec["headGroupSpec"]["headService"] = {"spec": {"externalIPs": ["192.0.2.1"]}}
    report = plan([service, cluster, *rest], apps={"hello": app()})
    [blocker] = texts(report, "blocker")
    assert blocker.startswith("spec.rayClusterConfig.headGroupSpec.headService.spec.externalIPs")
    assert not report.ok


def test_a_fault_in_a_services_cluster_alone_blocks():
    service, cluster, *rest = serving()
    cluster["metadata"]["annotations"]["rayledger.io/rolling-update"] = "added-by-a-webhook"
    [blocker] = texts(plan([service, cluster, *rest]), "blocker")
    assert blocker.startswith("raycluster/chat-a: ")


@pytest.mark.parametrize("created", [True, False])
def test_a_pending_upgrade_blocks(created):
    service, *rest = serving()
    service["status"]["pendingServiceStatus"] = {"rayClusterName": "chat-b"}
    pending = with_children(service_cluster(service, name="chat-b")) if created else []
    assert texts(plan([service, *rest, *pending]), "blocker") == ["an upgrade from chat-a to chat-b is pending"]


@pytest.mark.parametrize(("generation", "level"), [(2, "blocker"), (1, "warning")])
def test_a_difference_from_the_cluster_blocks_only_if_kuberay_has_not_seen_the_edit(generation, level):
    service, cluster, *rest = serving()
    edited(cluster, {f"{HEAD_RAY}/image": "earlier:1"})
    service["metadata"]["generation"] = generation
    report = plan([service, cluster, *rest], apps={"hello": app()})
    assert "spec.rayClusterConfig" in texts(report, level)[0]
    assert report.ok == (level == "warning")


@pytest.mark.parametrize(("state", "level"), [("Running", "blocker"), ("Complete", "warning")])
def test_an_invalid_job_blocks_unless_it_is_over(state, level):
    job = stored(ray_job("train", "true", jobId="a/b"), status={"jobDeploymentStatus": state})
    assert texts(plan([job]), level)[0].startswith("spec.jobId")


def test_a_job_that_would_be_failed_is_shown():
    status = {"jobDeploymentStatus": "Running", "jobId": "1", "rayClusterName": "ray"}
    assert texts(plan([stored(ray_job("train", "true"), status=status)]), "change") == [
        "move rayjob/train from Running to Failed"
    ]


def test_what_kueue_runs_elsewhere_is_left_out():
    cluster = edited(ray_cluster(), {"spec/managedBy": "kueue.x-k8s.io/multikueue", "spec/networkPolicy": {}})
    assert plan([stored(cluster)]).objects == []


def test_a_missing_crd_blocks_and_the_json_says_so():
    cluster = stored(edited(ray_cluster(), {"spec/headGroupSpec/enableIngress": True}))
    cluster["metadata"]["annotations"] = {"rayledger.io/ingress-kind": "Route"}
    report = plan([cluster], refusals={"Route": 404}, notes=["A note."]).model_dump(mode="json")
    assert (report["ok"], report["counts"]["blocker"], report["notes"]) == (False, 1, ["A note."])
    text = "raycluster/ray: cannot keep route/ray-head-route: HTTP 404"
    assert report["objects"][0]["steps"][0] == {"level": "blocker", "text": text, "because": "", "details": []}
    assert plan([cluster], refusals={"Route": 403}).ok


def test_cron_jobs_are_missed_only_if_there_may_be_some():
    assert plan([], refusals={"RayCronJob": 404}).notes == []
    assert plan([], refusals={"RayCronJob": 403}).notes == ["Could not list RayCronJob: HTTP 403"]
