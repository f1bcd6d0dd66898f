"""One blocking HTTP request."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

# An older Ray's dashboard answers 500 to a PUT with no User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "test"}


@dataclass(frozen=True)
class Reply:
    status: int
    text: str

    def json(self):
        return json.loads(self.text)


def request(url, method="GET", body=None, *, headers=None, timeout=10, tls=None):
    """Send `body` as JSON. Every status is a `Reply`; no answer is an `OSError`."""
    parts = urlsplit(url)
    if tls:
        connection = HTTPSConnection(parts.netloc, timeout=timeout, context=tls)
    else:
        connection = HTTPConnection(parts.netloc, timeout=timeout)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    data = None if body is None else json.dumps(body)
    try:
        connection.request(method, target, data, HEADERS | (headers or {}))
        response = connection.getresponse()
        return Reply(response.status, response.read().decode(errors="replace"))
    except HTTPException as error:
        raise ConnectionError(f"{method} {url}: {error!r}") from error
    finally:
        connection.close()
