"""Fixtures for tests on the development cluster, which other pytest processes may be using too."""

from pathlib import Path

import pytest

from tests.support import node
from tests.support.add_on_crds import install_crds
from tests.support.crds import DEFAULT, Crds
from tests.support.issuer import StandInIssuer
from tests.support.kube import Kube
from tests.support.manifests import RAY_VERSION
from tests.support.namespaces import create_namespace, describe, remove_namespaces
from tests.support.rayledger import Rayledger, SplitRayledger
from tests.support.traefik import Traefik
from tests.support.turns import turn
from tests.support.volumes import Provisioner
from tests.support.waiting import eventually

OUTSIDE = "cluster tests run inside the cluster: dev/cluster up && dev/cluster exec .venv/bin/pytest tests/cluster"
SLOTS = pytest.StashKey[list]()


def pytest_sessionstart():
    # Called only when this folder was named on the command line.
    if not node.is_inside():
        raise pytest.UsageError(OUTSIDE)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    if not node.is_inside():
        pytest.fail(OUTSIDE, pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Wait for a turn. This wraps pytest-timeout's hook, so the test's clock has not started."""
    if Path(__file__).parent not in item.path.parents or not node.is_inside():
        return (yield)
    with turn(node.STATE, exclusive=is_exclusive(item)) as slots:
        item.stash[SLOTS] = slots
        return (yield)


def is_exclusive(item):
    return item.get_closest_marker("exclusive") is not None


def api_is_ready():
    return Kube("default").request("GET", "/readyz")


@pytest.fixture
def new_namespace(request, evidence):
    """Makes a namespace that lasts as long as the test, and returns its `Kube`."""
    slots = request.node.stash[SLOTS]

    def create():
        kube = create_namespace(slots[0])
        evidence[f"namespace {kube.namespace}"] = lambda: describe(kube)
        return kube

    remove_namespaces(slots)
    yield create
    eventually(api_is_ready, 120)
    remove_namespaces(slots)


@pytest.fixture
def kube(new_namespace):
    return new_namespace()


@pytest.fixture
def crds(request):
    """KubeRay v1.7.0's CRDs, which `crds.use(…)` replaces for the rest of the test."""
    crds = Crds(exclusive=is_exclusive(request.node))
    crds.use(DEFAULT)
    yield crds
    crds.use(DEFAULT)


@pytest.fixture
def ray_image():
    """Loads the image of a Ray version, or of "redis", and returns its name."""
    return lambda version=RAY_VERSION: node.load_image(version)


@pytest.fixture
def restart_program(request):
    """Kills one of the cluster's programs, which starts again by itself, and waits for the API server."""
    assert is_exclusive(request.node), "a test that restarts the cluster's programs must be marked `exclusive`"

    def restart(name="kube-apiserver"):
        pid_file = node.STATE / f"{name}.pid"
        before = pid_file.read_text()
        node.cluster("restart", name)
        eventually(lambda: pid_file.read_text() != before and api_is_ready(), 120)

    return restart


@pytest.fixture
def supervise(crds, kube, evidence):
    """Starts a process, shows its log if the test fails, and kills it before the namespace is removed."""
    started = []

    def start(process, *, wait=True):
        started.append(process)
        evidence[f"rayledger {len(started)}"] = lambda: process.log(80)
        return process.start(wait=wait)

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def traefik(supervise, kube, tmp_path):
    """Starts Traefik for the test's namespace, and any others that are named. Call it before an operator."""
    return lambda *others: supervise(Traefik(tmp_path, kube.namespace, *others))


@pytest.fixture
def provisioner(supervise, kube, tmp_path):
    """Starts a stand-in that gives a volume to each claim in the test's namespace."""
    return lambda: supervise(Provisioner(tmp_path, kube.namespace))


@pytest.fixture
def issuer(supervise, kube, tmp_path):
    """Installs cert-manager's CRDs, and when called, starts a stand-in for it in the test's namespace."""
    install_crds("cert-manager")
    return lambda: supervise(StandInIssuer(tmp_path, kube.namespace))


@pytest.fixture
def rayledger(supervise, kube, tmp_path_factory):
    """Starts `rayledger run` on the test's namespace."""

    def start(*flags, mode="manage", namespace=kube.namespace, env=None, wait=True):
        folder = tmp_path_factory.mktemp("rayledger")
        return supervise(Rayledger(folder, namespace, *flags, mode=mode, env=env), wait=wait)

    return start


@pytest.fixture
def split_rayledger(nats_url, supervise, kube, tmp_path_factory):
    """Starts each service as its own process. The database is a new SQLite file unless one is given."""

    def start(*flags, database_url=None, mode="manage", namespace=kube.namespace, env=None, wait=True):
        folder = tmp_path_factory.mktemp("rayledger")
        database_url = database_url or f"sqlite:///{folder}/ledger.db"
        split = SplitRayledger(folder, namespace, nats_url, database_url, *flags, mode=mode, env=env)
        return supervise(split, wait=wait)

    return start
