"""The queries that keep projections between calls, with no web page."""

from contextlib import asynccontextmanager

from rayledger_core.ray import labels
from rayledger_query.projections.async_ledger import AsyncLedger
from rayledger_query.projections.queries import LiveQueries, QueryContext
from rayledger_storage.file import open_ledger
from tests.support.ledger import append, observed, ref
from tests.support.stories import CLUSTER, SERVICE, probe, serving
from tests.web.stories import READY, bad_night


@asynccontextmanager
async def recorded(path, story):
    await append(f"sqlite:///{path}", story.deliveries())
    with open_ledger(path, None) as ledger:

        async def run(work):
            return work(ledger)

        yield await QueryContext.open(AsyncLedger(run), story.now, live=False)


async def test_health_follows_the_traffic_before_the_status_does(tmp_path):
    new = ref("RayCluster", "chat-b")
    story = serving().add(
        observed(SERVICE, status=READY | {"activeServiceStatus": {"rayClusterName": CLUSTER.name}}),
        observed(new, "added", SERVICE),
        probe("two", fruit="UNHEALTHY").model_copy(update={"cluster": new}),
        observed(ref("Service", "chat-serve-svc"), "added", SERVICE, spec={"selector": {labels.CLUSTER: new.name}}),
    )
    async with recorded(tmp_path / "ledger.db", story) as context:
        overview, detail = await LiveQueries().overview(context), await LiveQueries().object(context, SERVICE.uid)
    assert [each.health.label for each in overview.objects if each.object.uid == SERVICE.uid] == ["app down"]
    assert detail.health.label == "app down"


async def test_an_incident_comes_with_its_evidence_and_the_log_saved_after_it(tmp_path):
    queries = LiveQueries()
    async with recorded(tmp_path / "ledger.db", bad_night()) as context:
        detail = await queries.incident(context, "7f3a")
        assert await queries.incident(context, "other") is None
    assert [entry.kind for _, entries in detail.evidence for entry in entries if entry.tone != "routine"] == [
        "head-died",
        "log-captured",
    ]
