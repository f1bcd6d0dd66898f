"""What the RayCluster planner does about mutual TLS."""

from dataclasses import replace
from datetime import timedelta

from rayledger_core.ray.spec_hashes import fingerprints
from tests.simulation.manifests import cluster_spec, group
from tests.support.building import GROUP, edited
from tests.support.planning import DELETED, HOUR, NOW, Row, Tried, ago, built, check, manifest, plan_row, pod, table
from tests.support.tls import TLS, WAIT, chain, issued, says, with_init

DAY = 24 * HOUR
HEAD_IP, WORKER_IP = "192.0.2.1", "192.0.2.2"
RECREATE = {"spec/upgradeStrategy/type": "Recreate"}
NOTED = {"rayledger.io/certificate-expires": ago(-89 * DAY)}
WAITING = {"Reconciling": "True WaitingForCertificate"}
CREATE_ALL = ["create Issuer from issuer"] * 2 + ["create Certificate from certificate"] * 3
OWN = "update Secret from certificate-secret"
HEAD = ["create Secret from prerequisite", "create pods of headgroup"]
UPDATE = "update Certificate from certificate"


def cluster(changes=TLS, workers=0):
    owner = manifest("RayCluster", "ray", None, changes, spec=cluster_spec(group(replicas=workers)))
    return [owner, built("companion", owner, kind="Service", name="ray-head-svc")]


def certificates(age=HOUR, changes=None, **addresses):
    """`changes` are by the start of an object's name."""
    found = chain(cluster()[0], NOW - timedelta(seconds=age), **addresses)
    for each in found:
        each["metadata"] |= {"uid": f"{each['kind']}/{each['metadata']['name']}", "generation": 1}
        for prefix, change in (changes or {}).items():
            edited(each, change if each["metadata"]["name"].startswith(prefix) else {})
    return found


def secured(name, ip=HEAD_IP, *, waiting=False, changes=None, annotations=NOTED, **more):
    changes = with_init(ago(5) if waiting else None) | {"status/podIP": ip} | (changes or {})
    return pod(name, changes=changes, annotations=annotations, **more)


def plain_head():
    return pod("ray-head", annotations={"rayledger.io/template": fingerprints(cluster({})[0])["template/headgroup"]})


BOTH = {"head": [HEAD_IP], "worker": [WORKER_IP]}
READY = [OWN, OWN, OWN, "event MTLSPKIReady"]
UNANSWERED = {"metadata/generation": 2}


@table(
    Row("a new cluster gets its chain, and no pod", cluster(workers=1), CREATE_ALL, WAITING),
    Row(
        "without cert-manager it stalls, and runs nothing in the clear",
        cluster(),
        ["event MissingCRD"],
        {"Stalled": "True MissingCRD"},
        refusals={"Certificate": 404, "Issuer": 404},
    ),
    Row(
        "a cluster without TLS does not need cert-manager",
        cluster({}),
        HEAD,
        {"Stalled": None},
        refusals={"Certificate": 404, "Issuer": 404},
    ),
    Row(
        "pods wait for both certificates",
        [*cluster(), *certificates(changes={"ray-worker": {"status": {}}})],
        [OWN, OWN, "event MTLSCertsNotReady"],
        WAITING,
    ),
    Row("and are made once they are issued", [*cluster(), *certificates()], [*READY, *HEAD]),
    Row(
        "but not with one that has expired",
        [*cluster(), *certificates(91 * DAY)],
        [OWN, OWN, OWN, "event MTLSCertsNotReady"],
        WAITING,
    ),
    Row(
        "a new pod's address is added",
        [*cluster(), *certificates(), secured("ray-head", waiting=True, annotations={})],
        [OWN, UPDATE, OWN, OWN, "event MTLSPKIReady"],
    ),
    Row(
        "an issuance that is under way is not begun again, and holds up no new pod",
        [
            *cluster(workers=2),
            *certificates(head=[HEAD_IP], changes={"ray-worker": UNANSWERED}),
            secured("ray-head"),
            secured("w0", WORKER_IP, waiting=True, annotations={}),
        ],
        [*READY, "create pods of small 0"],
        WAITING,
    ),
    Row(
        "an edit by someone else is undone even then",
        [*cluster(), *certificates(changes={"ray-head": UNANSWERED | {"spec/issuerRef/name": "other"}})],
        [OWN, UPDATE, OWN, OWN, "event MTLSPKIReady", *HEAD],
    ),
    Row(
        "the kubelet is told once the address is in the certificate",
        [*cluster(), *certificates(head=[HEAD_IP]), secured("ray-head", waiting=True, annotations={})],
        [OWN, OWN, "annotate pod/ray-head certificate-expires", OWN, "event MTLSPKIReady"],
    ),
    Row(
        "an adopted pod that holds an older certificate is not credited with this one",
        [*cluster(), *certificates(60, head=[HEAD_IP]), secured("ray-head", annotations={})],
        READY,
    ),
    Row(
        "a terminating worker keeps its place",
        [*cluster(), *certificates(**BOTH), secured("ray-head"), secured("w0", WORKER_IP, changes=DELETED)],
        READY,
    ),
    Row(
        "one that is gone loses it",
        [*cluster(), *certificates(**BOTH), secured("ray-head")],
        [OWN, OWN, UPDATE, OWN, "event MTLSPKIReady"],
    ),
    Row(
        "addresses are kept up while the spec is invalid",
        [
            cluster()[0],
            *cluster(TLS | {f"{GROUP}/minReplicas": 99, "metadata/generation": 2}),
            *certificates(),
            secured("ray-head"),
        ],
        ["event InvalidRayClusterSpec", OWN, f"{UPDATE} (kept)", OWN, OWN, "event MTLSPKIReady"],
    ),
    Row(
        "an old head is warned of after the renewal, which it has not read",
        [*cluster(), *certificates(2 * DAY, head=[HEAD_IP]), secured("ray-head", annotations={}, age=77 * DAY)],
        [*READY, "event MTLSCertificateExpiringSoon"],
    ),
    Row(
        "and not before",
        [*cluster(), *certificates(70 * DAY, head=[HEAD_IP]), secured("ray-head", annotations={}, age=70 * DAY + 5)],
        READY,
        wakes_in=6 * DAY - 5,
    ),
    Row(
        "turned on under a running head, it makes no worker that could not join",
        [*cluster(workers=1), *certificates(), plain_head()],
        [*READY, "event TLSNotApplied"],
        {"Stalled": "True TLSNotApplied"},
    ),
    Row(
        "under Recreate the old pods run until the certificates are there",
        [*cluster(TLS | RECREATE), plain_head()],
        CREATE_ALL,
        {"Stalled": None},
    ),
    Row(
        "and are then replaced",
        [*cluster(TLS | RECREATE), *certificates(), plain_head()],
        [*READY, "delete pod/ray-head"],
    ),
    Row(
        "a worker that cannot join the new head is replaced",
        [*cluster(workers=1), *certificates(head=[HEAD_IP]), secured("ray-head"), pod("w0")],
        [*READY, "delete pod/w0"],
    ),
    Row(
        "turned off, the certificates stay for the pods that use them",
        [*cluster({}), *certificates(head=[HEAD_IP]), secured("ray-head")],
        [OWN, OWN, OWN, "event TLSNotApplied"],
    ),
    Row(
        "an init container of that name in the user's own template asks for nothing",
        [
            *cluster({"spec/headGroupSpec/template/spec/initContainers": [{"name": WAIT, "image": "a"}]}),
            secured("ray-head"),
        ],
        [],
    ),
    Row(
        "the certificates go after the last pod that used them",
        [*cluster({}), *certificates(), plain_head()],
        [
            "delete certificate/ray-ca-certificate-ray certificate/ray-head-cert-ray certificate/ray-worker-cert-ray",
            "delete issuer/ray-ca-issuer-ray issuer/ray-selfsigned-issuer-ray",
        ],
    ),
)
def test_tls(row):
    # The status is written in a pass that has nothing else to write.
    writes = not all(each.startswith("event") for each in row.actions)
    check(replace(row, status={}) if writes else row)
    if writes and row.status:
        check(replace(row, given=[*row.given, Tried("stale")], actions=[], wakes_in=None))


def test_the_status_quotes_cert_manager():
    refused = {"conditions": [says("Ready", False, "DoesNotExist"), says("Issuing", False, "Denied", "by policy")]}
    given = [*cluster(), *certificates(changes={"ray-ca-cert": {"status": refused}, "ray-head": {"status": {}}})]
    _, status = plan_row(Row("", [*given, Tried("stale")], []))
    [waiting] = (each for each in status["conditions"] if each["type"] == "Reconciling")
    assert "cert-manager says of certificate/ray-ca-certificate-ray: Denied: by policy" in waiting["message"]


def test_a_secret_is_owned_again_after_each_issuance():
    def digest(status):
        plan, _ = plan_row(Row("", [*cluster(), *certificates(changes={"ray-head": {"status": status}})], []))
        return next(each.recipe.digest for each in plan.actions if each.lane == "own/ray-head-cert-ray")

    assert digest(issued(NOW)) == digest(issued(NOW)) != digest(issued(NOW) | {"revision": 2})
