"""What the watcher publishes of an object, and what it leaves out."""

import functools

from rayledger_runtime.settings import Settings
from rayledger_watcher.transform import Transformer
from tests.support.manifests import ray_cluster


def transformer(max_bytes=1 << 20, **settings):
    return Transformer(Settings(**settings), b"key", max_bytes)


def live(obj, version=1, **metadata):
    identity = {"name": "ray", "namespace": "ml", "uid": obj["kind"], "resourceVersion": str(version)}
    return {"apiVersion": "v1"} | obj | {"metadata": identity | metadata}


def event(count):
    return live({"kind": "Event", "involvedObject": {"uid": "RayCluster"}, "count": count, "message": "no"}, count)


def test_an_object_too_large_or_too_deep_is_published_as_a_reason():
    deep = functools.reduce(lambda inner, _: {"a": inner}, range(150), 1)
    for extra, reason in (("x" * 200_000, "max_payload"), (deep, "deep")):
        cluster = live(ray_cluster())
        cluster["spec"]["extra"] = extra
        [observed] = transformer(100_000).observe("added", cluster)
        assert reason in observed.omitted
        assert observed.body["spec"] == {}


def test_an_event_waits_for_its_object_and_repeats_only_when_its_count_doubles():
    watcher = transformer()
    assert watcher.observe("added", event(1)) == []
    assert [each.ref.kind for each in watcher.observe("added", live(ray_cluster()))] == ["RayCluster", "Event"]
    assert [count for count in range(2, 20) if watcher.observe("modified", event(count))] == [2, 4, 8, 16]


def test_a_nodes_heartbeat_is_no_change():
    def node(version, status):
        condition = {"type": "Ready", "status": status, "lastHeartbeatTime": str(version)}
        return live({"kind": "Node", "status": {"conditions": [condition]}}, version)

    watcher = transformer()
    published = [len(watcher.observe("modified", node(*each))) for each in enumerate(["True", "True", "Unknown"])]
    assert published == [1, 0, 1]


def test_a_service_that_loses_its_ray_labels_is_gone():
    watcher, service = transformer(), {"kind": "Service", "spec": {}}
    assert watcher.observe("added", live(service)) == []
    assert watcher.observe("modified", live(service, 2, labels={"ray.io/serve": "x"}))
    assert [each.change for each in watcher.observe("modified", live(service, 3))] == ["deleted"]


def test_the_manager_is_whoever_last_wrote_the_spec():
    managed = [
        {"manager": "kubectl", "time": "1", "fieldsV1": {"f:spec": {}}},
        {"manager": "argocd", "time": "2", "fieldsV1": {"f:spec": {}}},
        {"manager": "rayledger", "time": "3", "fieldsV1": {"f:metadata": {}}},
    ]
    [observed] = transformer().observe("added", live(ray_cluster(), managedFields=managed))
    assert observed.manager == "argocd"
    assert "managedFields" not in observed.body["metadata"]


def test_a_control_annotation_is_put_down_to_whoever_set_it():
    def owning(manager, time, key):
        return {"manager": manager, "time": time, "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{key}": {}}}}}

    annotations = {"rayledger.io/abort": "3", "rayledger.io/revisions": "{}"}
    managed = [owning("ann", "1", "rayledger.io/abort"), owning("rayledger", "2", "rayledger.io/revisions")]
    [observed] = transformer().observe("added", live(ray_cluster(), annotations=annotations, managedFields=managed))
    assert observed.annotators == {"rayledger.io/abort": "ann"}


def owned_by(uid):
    return [{"uid": uid, "controller": True}]


def with_secret(manifest, value):
    manifest["spec"]["runtimeEnvYAML"] = f"env_vars: {{API_TOKEN: {value}}}"
    return manifest


def saying(kind, text, **metadata):
    return live({"kind": kind, "status": {"message": text}}, labels={"ray.io/cluster": "ray"}, **metadata)


def test_a_message_is_scrubbed_of_its_owners_secrets_and_its_host_clusters():
    watcher = transformer(capture_logs=True)
    watcher.observe("added", live(with_secret(ray_cluster(), "of-the-cluster")))
    job = with_secret({"kind": "RayJob", "spec": {}, "status": {"rayClusterName": "ray"}}, "of-the-job")
    watcher.observe("added", live(job))
    watcher.observe("added", saying("Job", "", ownerReferences=owned_by("RayJob")))
    text = "cannot log in with of-the-job or of-the-cluster"
    [pod] = watcher.observe("added", saying("Pod", text, ownerReferences=owned_by("Job")))
    [about] = watcher.observe("added", live({"kind": "Event", "involvedObject": {"uid": "Pod"}, "message": text}))
    assert pod.body["status"]["message"] == about.body["message"] == "cannot log in with [masked] or [masked]"


def test_a_secret_stays_known_after_it_is_replaced_and_after_its_object_is_deleted():
    watcher = transformer(capture_logs=True)
    watcher.observe("added", live(with_secret(ray_cluster(), "the-old-one")))
    edited = live(with_secret(ray_cluster(), "the-new-one") | {"status": {"message": "refused: the-old-one"}}, 2)
    [cluster] = watcher.observe("modified", edited)
    watcher.observe("deleted", edited)
    [about] = watcher.observe("added", event(1) | {"message": "refused: the-new-one"})
    assert cluster.body["status"]["message"] == about.body["message"] == "refused: [masked]"


def test_an_owner_in_another_namespace_is_no_owner():
    watcher = transformer()
    watcher.observe("added", live(with_secret(ray_cluster(), "a-good-guess")))
    [pod] = watcher.observe(
        "added", saying("Pod", "a-good-guess", namespace="other", ownerReferences=owned_by("RayCluster"))
    )
    # Masking the guess would confirm it.
    assert (pod.owner_uid, pod.body["status"]["message"]) == ("", "a-good-guess")
    [about] = watcher.observe("added", event(1) | {"metadata": event(1)["metadata"] | {"namespace": "other"}})
    assert about.owner_uid == ""


def test_a_route_is_recorded_by_its_owner_alone_and_without_its_header_values():
    pair, path = [{"name": "X-Origin-Verify", "value": "zq7hunter2"}], {"type": "PathPrefix", "value": "/v1"}
    rule = {
        "matches": [{"path": path, "headers": pair, "queryParams": pair}],
        "filters": [{"requestHeaderModifier": {"set": pair}}, {"responseHeaderModifier": {"add": pair}}],
    }
    route = {"kind": "HTTPRoute", "spec": {"rules": [rule]}}
    assert transformer().observe("added", live(route)) == []
    owner = {"apiVersion": "ray.io/v1", "uid": "RayService", "controller": True}
    [observed] = transformer().observe("added", live(route, ownerReferences=[owner]))
    assert observed.body["spec"]["rules"][0]["matches"][0]["path"] == path
    assert "zq7" not in observed.model_dump_json()
