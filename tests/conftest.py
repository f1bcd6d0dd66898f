"""Real servers for any test, and their logs in the report of one that fails."""

import sys

import pytest
import structlog

from tests.support.nats import BUILDS, NatsServer
from tests.support.postgres import running_postgres

EVIDENCE = pytest.StashKey[dict]()


def pytest_configure():
    # Services run in this process, and their logs must not end up in the output of a command that does too.
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.__stderr__))


def pytest_addoption(parser):
    parser.addoption("--nats", choices=BUILDS, default=BUILDS[0], help="The build of nats-server that tests start.")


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
def nats_build(request):
    """Parametrize this with `BUILDS` to run a test on each."""
    return request.config.getoption("--nats")


@pytest.fixture
def nats_server(tmp_path_factory, evidence, nats_build):
    server = NatsServer(tmp_path_factory.mktemp("nats"), nats_build)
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
