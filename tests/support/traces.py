"""Everything that a running installation has kept or will tell, as text to search."""

import asyncio
import html
import re
from contextlib import aclosing
from urllib.parse import urljoin, urlsplit

from rayledger_query.ledger import EventQuery
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.settings import Settings
from rayledger_storage.file import open_ledger
from tests.support import http


def in_stream(nats_url):
    """Every message that the stream holds now."""

    async def read():
        async with Bus.connect(Settings(nats_url=nats_url), "test") as bus, aclosing(follow(bus, None)) as batches:
            found, last = [], (await bus.stream()).last
            while last and not (found and found[-1].position.sequence >= last):
                found += await anext(batches)
            return found

    return asyncio.run(read())


def in_file(path):
    """Every row of a SQLite ledger or an export, decompressed."""
    with open_ledger(path, None) as reader:
        records = (page := reader.events(EventQuery())).events
        while page.next:
            records += (page := reader.events(EventQuery(after=page.next))).events
        return records


def from_api(url, route):
    """Every item of a paged route."""
    items, query = [], ""
    while True:
        reply = http.request(f"{url}/api/v1/{route}{query}", timeout=60)
        assert reply.status == 200, reply
        items += reply.json()[route]
        if not reply.json()["next"]:
            return items
        query = f"?after={reply.json()['next']}"


def web_pages(url, most):
    """By address, the pages that links lead to from the first, nearest first."""
    pages, waiting = {}, [f"{url}/ui/"]
    while waiting and len(pages) < most:
        if (address := waiting.pop(0)) not in pages:
            reply = http.request(address, timeout=60)
            assert reply.status == 200, (address, reply.status)
            pages[address] = reply.text
            links = (urljoin(address, html.unescape(link)) for link in re.findall(r'href="([^"#]+)', reply.text))
            waiting += (link for link in links if link.startswith(f"{url}/ui/") and "." not in urlsplit(link).path)
    return pages
