import yaml

from rayledger.crds import definitions, render


def test_the_crds_are_small_and_default_what_the_autoscaler_indexes():
    text = render()
    versions = {each["spec"]["names"]["kind"]: each["spec"]["versions"][0] for each in yaml.safe_load_all(text)}
    spec = versions["RayCluster"]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    group = spec["properties"]["workerGroupSpecs"]["items"]["properties"]
    assert list(versions) == ["RayCluster", "RayService", "RayJob", "RayCronJob"]
    assert [group[name]["default"] for name in ("replicas", "minReplicas", "maxReplicas")] == [0, 0, 2**31 - 1]
    assert len(text) < 50_000


def test_the_crds_prune_no_field_and_leave_pod_templates_open():
    def objects(schema):
        if schema["type"] == "array":
            yield from objects(schema["items"])
        elif schema["type"] == "object" and "additionalProperties" not in schema:
            yield schema
            for each in schema.get("properties", {}).values():
                yield from objects(each)

    parts = [each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] for each in definitions()]
    found = [each for part in parts for schema in part.values() for each in objects(schema)]
    assert all(each["x-kubernetes-preserve-unknown-fields"] for each in found)
    head = parts[0]["spec"]["properties"]["headGroupSpec"]
    assert head["required"] == ["template"]
    assert head["properties"]["template"] == {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
