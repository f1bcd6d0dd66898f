"""Request figures on the page and in a postmortem."""

import re

from rayledger_core.reports.postmortem import render_postmortem
from rayledger_query.postmortem import postmortem
from rayledger_query.reader import LedgerReader
from rayledger_query.times import TimeRange
from rayledger_storage.file import open_ledger
from tests.support.ledger import append
from tests.support.stories import calls
from tests.web.serving import served
from tests.web.stories import failing_requests
from tests.web.test_responses import CHAT, get


async def test_the_chart_and_the_overview_show_requests(tmp_path):
    async with served(tmp_path / "ledger.db", calls(failing_requests(), ok=1, failed=39)) as url:
        page = await get(f"{url}{CHAT}&since=1h")
        assert "7% of 5,060 requests failed" in page and page.count('<rect class="failed"') >= 3
        position = re.findall(r'class="column" href="[^"]*event=([\d:]+)"', page)[-1]
        assert "98% of 40 requests failed (500)" in await get(f"{url}{CHAT}&event={position}")
        assert "98% of 40 requests failed (500)" in await get(url)
        for since, until in (("1971-01-01", "8999-01-01"), ("14:16:00", "14:16:01")):
            assert (await get(f"{url}{CHAT}&since={since}&until={until}")).count('class="column') <= 200


async def test_a_postmortem_counts_the_requests_of_the_incident(tmp_path):
    await append(f"sqlite:///{tmp_path}/ledger.db", failing_requests().deliveries())
    with open_ledger(tmp_path / "ledger.db", None) as ledger:
        report = render_postmortem(postmortem(LedgerReader(ledger), "7f3a", TimeRange(None, None)).data)
    assert "During the incident, 96% of 300 requests failed." in report
    assert (
        "| `fruit` | During | 300 | 288 (96%) | 0 | 50 ms |" in report and "| `fruit` | Before | 3,000 | 0 |" in report
    )
