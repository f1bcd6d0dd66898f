"""Real servers for any test, and their logs in the report of one that fails."""

import pytest

from tests.support.nats import NatsServer
from tests.support.postgres import running_postgres

EVIDENCE = pytest.StashKey[dict]()


@pytest.fixture
def evidence(request):
    """Maps a title to a function whose text is shown if the test fails."""
    return request.node.stash.setdefault(EVIDENCE, {})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for title, collect in item.stash.get(EVIDENCE, {}).items():
            try:
                report.sections.append((title, collect()))
            except Exception as error:
                report.sections.append((title, f"could not be collected: {error!r}"))
    return report


@pytest.fixture
def nats_server(tmp_path_factory, evidence):
    server = NatsServer(tmp_path_factory.mktemp("nats"))
    evidence["nats-server"] = lambda: server.log(20)
    try:
        yield server.start()
    finally:
        server.kill()


@pytest.fixture
def nats_url(nats_server):
    return nats_server.url


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server, evidence):
    """An empty database, as `postgresql://…`."""
    evidence["postgres"] = lambda: postgres_server.log(20)
    with postgres_server.database() as url:
        yield url
