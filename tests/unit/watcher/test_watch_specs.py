from rayledger_core.ray.kinds import WATCHED_KINDS
from rayledger_runtime.settings import Settings
from rayledger_watcher.watch_specs import stages


def test_every_watched_kind_is_watched_and_owners_are_listed_before_what_they_own():
    first_stage = {}
    for number, stage in enumerate(stages(Settings())):
        for spec in stage:
            first_stage.setdefault(spec.kind, number)
    assert first_stage.keys() == WATCHED_KINDS.keys()
    order = [first_stage[kind] for kind in ("RayService", "RayCluster", "Service", "EndpointSlice", "Event")]
    assert order == sorted(set(order)) and first_stage["RayJob"] < first_stage["RayCluster"] < first_stage["Pod"]


def test_the_watches_for_kuberays_operator_are_never_required():
    specs = [spec for stage in stages(Settings()) for spec in stage]
    assert {spec.kind for spec in specs if spec.required} == {
        "RayCluster",
        "RayService",
        "Pod",
        "Service",
        "EndpointSlice",
    }
    assert {spec.required for spec in specs if spec.for_operator} == {False}
