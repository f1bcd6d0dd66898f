"""Scripts match the reasons of Events, so the same happening has KubeRay's."""

import pytest

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_proto.decisions import Written
from rayledger_reconciler.event_recorder import EventRecorder
from tests.support.building import edited
from tests.support.planning import Row, plan_row, ref
from tests.unit.core.planners import test_gangs as gangs
from tests.unit.core.planners import test_gcs_volume as volumes
from tests.unit.core.planners import test_job as jobs
from tests.unit.core.planners import test_tls as tls

NEW_POD = [*tls.cluster(), *tls.certificates(), tls.secured("ray-head", waiting=True, annotations={})]
RETAINS = volumes.given(volumes.cluster(deletionPolicy="Retain"), volumes.claim())
GROUP = edited(gangs.job_group(), {"spec/minMember": 9})


class Server(list):
    async def create(self, event):
        self.append(event)


@pytest.mark.parametrize(
    ("given", "kind", "done", "failed"),
    [
        (tls.cluster(), "Issuer", "CreatedIssuer", "MTLSFailedToReconcile"),
        (tls.cluster(), "Certificate", "CreatedCertificate", "MTLSFailedToReconcile"),
        (NEW_POD, "Certificate", "MTLSCertificatesUpdated", "MTLSFailedToReconcile"),
        (RETAINS, "PersistentVolumeClaim", "UpdatedPVC", "FailedToCreatePVC"),
        ([jobs.job("Complete"), GROUP], "PodGroup", "BatchSchedulerCleanedUp", "FailedToCleanupBatchScheduler"),
        (
            [jobs.job("Initializing"), *gangs.job_cluster(), GROUP],
            "PodGroup",
            "UpdatedPodGroup",
            "FailedToUpdatePodGroup",
        ),
    ],
)
async def test_the_outcome_of_a_write(given, kind, done, failed):
    plan, _ = plan_row(Row("", given, [], policy=gangs.VOLCANO if kind == "PodGroup" else {}))
    action = next(each for each in plan.actions if each.noun and each.target.kind.startswith(kind))
    recorder, owner = EventRecorder(server := Server()), ref("RayCluster", "ray")
    await recorder.record_outcome(owner, action, "done", "", [Written(ref=action.target)])
    await recorder.record_outcome(owner, action, "failed", "denied by a webhook", [])
    assert [(each["type"], each["reason"]) for each in server] == [("Normal", done), ("Warning", failed)]
    assert [rewrite_output("Event", each, outline) for each in server] == server, "it is taken for log data"


def test_the_wait_for_certificates_is_announced():
    plan, _ = plan_row(Row("", [*tls.cluster(), *tls.certificates(changes={"ray-worker": {"status": {}}})], []))
    assert [(each.type, each.reason) for each in plan.actions if each.do == "announce"] == [
        ("Normal", "MTLSCertsNotReady")
    ]
