"""What the timeline says of claims, PodGroups and Certificates."""

from rayledger_core.ray.kinds import VOLCANO_POD_GROUP
from tests.support.ledger import observed, ref
from tests.support.stories import CLUSTER, serving
from tests.unit.core.reports.test_timeline import shown


def changes(kind, *bodies):
    story = serving()
    for number, body in enumerate(bodies):
        story.add(observed(ref(kind, "child"), "modified" if number else "added", CLUSTER, **body))
    return shown(story)


def test_a_change_of_phase_is_shown():
    pending, bound, queued = ({"status": {"phase": phase}} for phase in ("Pending", "Bound", "Inqueue"))
    assert changes("PersistentVolumeClaim", pending, bound) == ["PersistentVolumeClaim is now Bound"]
    assert changes(VOLCANO_POD_GROUP, pending, queued) == [f"{VOLCANO_POD_GROUP} is now Inqueue"]


def test_issuing_a_certificate_for_a_new_pod_is_routine_unless_it_fails():
    def certificate(addresses, ready, issuing, reason):
        conditions = [{"type": "Ready", "status": ready}, {"type": "Issuing", "status": issuing, "reason": reason}]
        return {"spec": {"ipAddresses": addresses}, "status": {"conditions": conditions}}

    before, both = certificate(["192.0.2.1"], "True", "False", ""), ["192.0.2.1", "192.0.2.2"]
    issuing = certificate(both, "False", "True", "RequestChanged")
    assert changes("Certificate", before, issuing, certificate(both, "True", "False", "")) == []
    failed = certificate(both, "False", "False", "Failed")
    assert changes("Certificate", before, issuing, failed) == ["Issuing is False (Failed)"]
