from rayledger_core.ray import names


def test_long_names_are_cut_as_kuberay_cuts_them():
    name = "abc1" + "x" * 49
    assert names.autoscaler_role(name) == "r" + "x" * 49
    assert names.head_pod_prefix(name) == name[:50] + "-head-"
    assert names.worker_pod_prefix("ray", "smallGroup") == "ray-smallgroup-worker-"
    assert len(names.redis_cleanup_job(name)) == 63


def test_a_suffix_depends_only_on_its_parts():
    assert names.suffix("uid", 1) == names.suffix("uid", 1) != names.suffix("uid", 2)
    assert len(names.suffix()) == 5
