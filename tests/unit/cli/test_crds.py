import yaml

from rayledger.crds import render


def test_the_crds_are_small_and_default_what_the_autoscaler_indexes():
    text = render()
    definitions = {each["spec"]["names"]["kind"]: each["spec"]["versions"][0] for each in yaml.safe_load_all(text)}
    spec = definitions["RayCluster"]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    group = spec["properties"]["workerGroupSpecs"]["items"]["properties"]
    assert list(definitions) == ["RayCluster", "RayService", "RayJob"]
    assert [group[name]["default"] for name in ("replicas", "minReplicas", "maxReplicas")] == [0, 0, 2**31 - 1]
    assert len(text) < 50_000
