"""The states that each lane passes through."""

from rayledger_core.reports.lanes import Lanes
from rayledger_proto.incidents import Incident
from rayledger_proto.observations import ServeSummary
from tests.support.ledger import Story, observed
from tests.support.outages import changed
from tests.support.stories import CLUSTER, HEAD, SERVICE, outage, probe, serving
from tests.web.stories import READY

APP = f"{CLUSTER.uid}/app/fruit"


def lanes_of(story):
    lanes = Lanes(SERVICE.uid)
    for stored in story.events:
        lanes.apply(stored)
    return lanes.by_key


def labels(lane):
    return [span.health.label for span in lane.spans]


def wanting(*apps):
    return observed(SERVICE, status=READY).model_copy(update={"serve": ServeSummary(apps=apps)})


def test_an_app_is_unknown_from_its_heads_death_until_ray_answers():
    lanes = lanes_of(outage(serving()))
    assert labels(lanes[HEAD.uid]) == ["ready", "OOMKilled", "not ready"]
    assert labels(lanes[APP]) == ["RUNNING", "unknown", "gone", "DEPLOYING", "RUNNING"]
    assert lanes[APP].spans[1].start == lanes[HEAD.uid].spans[1].start


def test_an_app_that_the_spec_dropped_ends_and_one_that_it_wants_is_gone():
    assert lanes_of(serving().add(wanting("other"), probe("one")))[APP].end
    assert labels(lanes_of(serving().add(wanting("fruit"), probe("one")))[APP])[-1] == "gone"


def test_an_app_that_never_started_has_a_lane():
    story = Story(wanting("fruit"), observed(CLUSTER, "added", SERVICE), probe("one"))
    assert labels(lanes_of(story)[APP]) == ["not deployed"]


def test_a_late_probe_does_not_revive_a_deleted_cluster():
    assert lanes_of(serving().add(observed(CLUSTER, "deleted", SERVICE), probe("one", fruit="RUNNING")))[APP].end


def test_a_service_whose_status_says_ready_is_down_while_its_incident_is_critical():
    story = serving().add(wanting("fruit"))
    for change, severity in [("opened", "warning"), ("updated", "critical"), ("resolved", "critical")]:
        fields = {"id": "a", "key": "a", "kind": "RequestsFailing", "summary": "", "remedy": ""}
        fields["state"] = "resolved" if change == "resolved" else "open"
        changed(story, change, Incident(**fields, owner=SERVICE, severity=severity, opened_at=story.now))
    assert labels(lanes_of(story)[SERVICE.uid])[-3:] == ["ready", "critical", "ready"]
