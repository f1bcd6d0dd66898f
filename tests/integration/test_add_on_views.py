"""The objects of add-ons on the web page and in the commands."""

import asyncio

from rayledger_core.ray.kinds import VOLCANO_POD_GROUP
from tests.support import http
from tests.support.ledger import observed, ref
from tests.support.outages import run
from tests.support.stories import CLUSTER, SERVICE, serving
from tests.web.serving import served

GROUP = ref(VOLCANO_POD_GROUP, "gang")


async def page(url):
    reply = await asyncio.to_thread(http.request, url)
    assert reply.status == 200, reply
    return reply.text


async def test_a_pod_group_is_in_its_owners_history_and_has_its_own(tmp_path):
    story = serving().add(observed(GROUP, "added", CLUSTER, spec={"minMember": 3}, status={"phase": "Pending"}))
    story.add(observed(GROUP, "modified", CLUSTER, spec={"minMember": 3}, status={"phase": "Inqueue"}))
    async with served(file := tmp_path / "ledger.db", story) as url:
        assert "CronJobs" not in await page(url)
        for each in (SERVICE, GROUP):
            assert "is now Inqueue" in await page(f"{url.rstrip('/')}/object?uid={each.uid}")
    for command, name, words in (
        ("show", "podgroup.scheduling.volcano.sh/gang", "minMember: 3"),
        ("timeline", "pg.scheduling.volcano/gang", "is now Inqueue"),
        ("timeline", "rayservice/chat", "is now Inqueue"),
    ):
        code, out, err = await asyncio.to_thread(run, command, name, "--ledger", file)
        assert (code, words in out) == (0, True), out + err


async def test_the_overview_lists_cron_jobs_if_there_are_any(tmp_path):
    story = serving().add(observed(ref("RayCronJob", "nightly"), "added", spec={"schedule": "0 3 * * *"}))
    async with served(tmp_path / "ledger.db", story) as url:
        assert "nightly" in (await page(url)).partition("CronJobs")[2]
