import json

import pytest

from rayledger_core.builders.auth import token_secret
from rayledger_core.builders.autoscaler import autoscaler_rbac
from rayledger_core.builders.budget import serving_budget
from rayledger_core.builders.cleanup import redis_cleanup_job
from rayledger_core.builders.clusters import service_cluster
from rayledger_core.builders.ingress import cluster_ingress
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.builders.services import cluster_services, service_serve_service
from rayledger_core.kube import nested
from rayledger_proto.policy import PodDefaults, Policy
from tests.support.building import (
    ANNOTATIONS,
    GROUP,
    HEAD,
    HEAD_RAY,
    POLICY,
    WORKER_RAY,
    build_all,
    featureful_cluster,
    plain_cluster,
    plain_service,
)


def head(cluster, policy=POLICY):
    return head_pod(cluster, policy, name="head")


def worker(cluster, policy=POLICY):
    return worker_pod(cluster, policy, name="worker", group="small", replica_index=0)


def ray(pod):
    return pod["spec"]["containers"][0]


def env(container):
    return {name: entry.get("value", entry.get("valueFrom")) for name, entry in nested.env(container).items()}


def ports(service):
    return {port["name"]: port["port"] for port in service["spec"]["ports"]}


def gcs_clients(cluster):
    """The containers that must authenticate to GCS."""
    return [*head(cluster)["spec"]["containers"], ray(worker(cluster)), *worker(cluster)["spec"]["initContainers"]]


def test_results_share_nothing_with_their_inputs():
    def scribble(value):
        for item in list(value.values() if isinstance(value, dict) else value):
            if isinstance(item, dict | list):
                scribble(item)
        value.clear()

    policy = Policy(pod_defaults=PodDefaults(env=[{"name": "A"}], head_sidecars=[{"name": "log"}], labels={"a": "b"}))
    for owner in (featureful_cluster(), plain_service()):
        before = json.dumps(owner), policy.model_dump_json()
        scribble(build_all(owner, policy))
        assert (json.dumps(owner), policy.model_dump_json()) == before


def test_a_worker_starts_ray_with_its_limits_and_the_heads_address():
    params = {"log-color": "false", "verbose": "True", "quiet": "false", "node-ip-address": "$IP"}
    pod = worker(plain_cluster({f"{HEAD}/rayStartParams/port": "7000", f"{GROUP}/rayStartParams": params}))
    assert ray(pod)["args"] == [
        "ulimit -n ${RAY_START_ULIMIT_OPEN_FILES:-65536}; exec ray start "
        "--address=ray-head-svc.ml.svc.cluster.local:7000 "
        "--block --dashboard-agent-listen-port=52365 --log-color=false --memory=1000000000 --metrics-export-port=8080 "
        "--node-ip-address=$IP --num-cpus=1 --verbose"
    ]
    assert pod["spec"]["volumes"] == [{"name": "shared-mem", "emptyDir": {"medium": "Memory", "sizeLimit": "1G"}}]


def test_group_resources_and_labels_reach_ray():
    pod = worker(featureful_cluster())
    assert ray(pod)["args"][0].startswith("echo hello && ulimit")
    assert {"--num-cpus=2", "--resources='{\"special\":4}'", "--labels=zone=a"} <= set(ray(pod)["args"][0].split())
    assert pod["metadata"]["labels"]["zone"] == "a"


@pytest.mark.parametrize(
    "changes",
    [
        {f"{HEAD_RAY}/args": ["ray start --head"]},
        {f"{HEAD_RAY}/args": ["mine"], (ANNOTATIONS, "ray.io/overwrite-container-cmd"): "True"},
    ],
)
def test_a_command_of_the_users_own_is_left_alone(changes):
    container = ray(head(plain_cluster(changes)))
    assert container["args"] == changes[f"{HEAD_RAY}/args"]
    assert env(container)["KUBERAY_GEN_RAY_START_CMD"].startswith("ray start --head")


def test_no_template_detaches_the_head_from_its_service():
    keys = ("ray.io/cluster", "ray.io/identifier", "app.kubernetes.io/created-by", "app.kubernetes.io/name")
    cluster = plain_cluster({f"{HEAD}/template/metadata/labels": dict.fromkeys(keys, "mine")})
    selector = cluster_services(cluster, POLICY)[0]["spec"]["selector"]
    assert selector.items() <= head(cluster)["metadata"]["labels"].items()
    assert [key for key in keys if selector[key] == "mine"] == ["app.kubernetes.io/name"]


@pytest.mark.parametrize(
    ("options", "mode", "secret", "generated"),
    [
        (None, None, "ray", True),
        ({"mode": "token"}, "token", "ray", True),
        ({"mode": "token", "secretName": "mine"}, "token", "mine", False),
        ({"mode": "token", "enableK8sTokenAuth": True}, "token", None, False),
        ({"mode": "disabled"}, "disabled", None, False),
    ],
)
def test_every_container_agrees_on_authentication(options, mode, secret, generated):
    cluster = plain_cluster({"spec/authOptions": options, "spec/enableInTreeAutoscaling": True})
    for container in gcs_clients(cluster):
        assert env(container).get("RAY_AUTH_MODE") == mode
        assert nested.at(env(container), "RAY_AUTH_TOKEN", "secretKeyRef", "name") == secret
        assert nested.at(env(container), "RAY_AUTH_TOKEN", "secretKeyRef", "key") == (secret and "auth_token")
    assert bool(token_secret(cluster)) == generated


def test_the_users_own_auth_variables_are_not_added_to_and_reach_the_autoscaler():
    own = [{"name": "RAY_AUTH_MODE", "value": "disabled"}]
    cluster = plain_cluster({f"{HEAD_RAY}/env": own, f"{WORKER_RAY}/env": own, "spec/enableInTreeAutoscaling": True})
    for container in gcs_clients(cluster):
        assert [entry for entry in container["env"] if entry["name"].startswith("RAY_AUTH")] == own
    assert token_secret(cluster) is None


def test_a_token_that_may_come_by_env_from_is_not_overridden():
    pod = worker(featureful_cluster())
    for container in (ray(pod), pod["spec"]["initContainers"][-1]):
        assert "RAY_AUTH_TOKEN" not in env(container)
        assert env(container)["RAY_AUTH_TOKEN_PATH"].startswith(container["volumeMounts"][0]["mountPath"])


def test_the_autoscaler_shares_the_users_log_volume_and_may_patch_only_its_cluster():
    cluster = featureful_cluster()
    pod = head(cluster)
    assert pod["spec"]["containers"][1]["volumeMounts"] == [{"name": "logs", "mountPath": "/tmp/ray"}]
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["restartPolicy"]) == ("ray", "Never")
    assert autoscaler_rbac(cluster)[1]["rules"][-1]["resourceNames"] == ["ray"]


def test_a_users_service_account_is_bound_whole_and_never_created():
    cluster = plain_cluster(
        {"spec/enableInTreeAutoscaling": True, f"{HEAD}/template/spec/serviceAccountName": "a" * 60}
    )
    _role, binding = autoscaler_rbac(cluster)
    assert binding["subjects"][0]["name"] == "a" * 60


def test_the_head_and_the_cleanup_job_use_the_same_redis_state():
    cluster = featureful_cluster()
    template = redis_cleanup_job(cluster, POLICY)["spec"]["template"]
    expected = {
        "RAY_external_storage_namespace": "uid-1",
        "RAY_REDIS_ADDRESS": "redis:6379",
        "REDIS_PASSWORD": "hunter2",
    }
    assert expected.items() <= env(ray(head(cluster))).items()
    assert expected.items() <= env(ray(template)).items()
    assert "hunter2" not in ray(head(cluster))["args"][0]
    assert template["metadata"]["labels"]["ray.io/node-type"] == "redis-cleanup"
    assert len(template["spec"]["containers"]) == 1


def test_declaring_a_port_keeps_the_default_ones_unless_the_service_is_exposed():
    declared = {f"{HEAD_RAY}/ports": [{"name": "gcs", "containerPort": 6379}]}
    (inside,) = cluster_services(plain_cluster(declared), POLICY)
    (outside,) = cluster_services(plain_cluster(declared | {f"{HEAD}/serviceType": "LoadBalancer"}), POLICY)
    assert ports(inside) == {"client": 10001, "dashboard": 8265, "gcs": 6379, "metrics": 8080, "serve": 8000}
    assert inside["spec"]["clusterIP"] == "None"
    assert ports(outside) == {"gcs": 6379, "metrics": 8080}


def test_a_custom_head_service_wins_over_derived_ports_and_the_ingress_follows_it():
    cluster = featureful_cluster()
    service, serve, workers = cluster_services(cluster, POLICY)
    assert {"dashboard": 80, "6379-port": 6379, "9000-port": 9000}.items() <= ports(service).items()
    assert "gcs-server" not in ports(service)
    assert (serve["metadata"]["name"], workers["metadata"]["name"]) == ("ray-serve-svc", "ray-headless")
    ingress = cluster_ingress(cluster, POLICY)["spec"]
    assert ingress["ingressClassName"] == "nginx"
    assert ingress["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] == {"number": 80}


def test_a_services_cluster_inherits_no_tracking_or_pause():
    dropped = ("kubectl.kubernetes.io/last-applied-configuration", "rayledger.io/paused", "meta.helm.sh/release-name")
    kept = {"team": "ml", "rayledger.io/disruption-budget": "1"}
    service = plain_service({ANNOTATIONS: dict.fromkeys((*dropped, "ray.io/num-worker-groups"), "1") | kept})
    cluster = service_cluster(service, name="ray-bcdfg")
    assert cluster["metadata"]["annotations"] == kept | {"ray.io/kuberay-version": "rayledger"}
    assert serving_budget(service) is None
    assert serving_budget(cluster)["spec"]["minAvailable"] == 2


def test_a_services_workers_serve_once_their_proxy_answers():
    service = plain_service({f"{HEAD_RAY}/ports": [{"name": "serve", "containerPort": 9000}]})
    service["spec"]["serveService"] = {"metadata": {"name": "mine"}, "spec": {"ports": [{"name": "other", "port": 1}]}}
    cluster = service_cluster(service, name="ray-bcdfg")
    serve = service_serve_service(service, cluster, POLICY)
    assert (serve["metadata"]["name"], ports(serve)) == ("mine", {"serve": 9000})
    assert "appProtocol" not in serve["spec"]["ports"][0]
    assert serve["spec"]["selector"].items() <= worker(cluster)["metadata"]["labels"].items()
    assert head(cluster)["metadata"]["labels"]["ray.io/serve"] == "false"
    assert "/-/healthz" in ray(worker(cluster))["readinessProbe"]["exec"]["command"][-1]
    assert "wget" not in json.dumps(worker(cluster))


def test_pod_defaults_give_way_to_the_manifest():
    defaults = PodDefaults(labels={"a": "default", "b": "default"}, env=[{"name": "A", "value": "default"}])
    cluster = plain_cluster({f"{GROUP}/labels": {"a": "mine"}, f"{WORKER_RAY}/env": [{"name": "A", "value": "mine"}]})
    pod = worker(cluster, Policy(pod_defaults=defaults, inject_probes=False, inject_init_container=False))
    assert {"a": "mine", "b": "default"}.items() <= pod["metadata"]["labels"].items()
    assert env(ray(pod))["A"] == "mine"
    assert "initContainers" not in pod["spec"]
    assert "readinessProbe" not in ray(pod)
