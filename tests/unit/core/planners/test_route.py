"""Whether `enableIngress` makes an Ingress or an OpenShift Route."""

import random
import re

from rayledger_core.builders.route import cluster_route
from tests.support.building import HEAD
from tests.support.planning import Row, built, check, manifest, plan_row, table
from tests.unit.core.planners.test_cluster import HEAD_POD, OWNER, cluster, ray

EXPOSED = {f"{HEAD}/enableIngress": True}
CHOICE = "rayledger.io/ingress-kind"
INGRESS = built("companion", ray(EXPOSED), kind="Ingress", name="ray-head-ingress")
ROUTE = manifest("Route", "any-name", OWNER, spec={"host": "ray.example.com", "to": {"name": "login-proxy"}})
NEW_INGRESS, NEW_ROUTE = ["create Ingress from companion"], ["create Route from route", "event UnauthenticatedRoute"]
RECORD = "annotate raycluster/ray ingress-kind"


def exposed(*more, changes=None, **metadata):
    return [*cluster(EXPOSED | (changes or {}), **metadata), HEAD_POD, *more]


def on_openshift(*fields, **more):
    return Row(*fields, refusals={}, **more)


def of_a_service(*more, **metadata):
    """The service has the cluster `old` too."""
    owners = [{"kind": "RayService", "name": "chat", "uid": "RayService/chat"}]
    service = manifest("RayService", "chat", spec={}, **metadata)
    old = manifest("RayCluster", "old", "RayService/chat", spec={})
    return exposed(service, old, *more, changes={"metadata/ownerReferences": owners})


@table(
    on_openshift("a new cluster gets a Route, with a warning", exposed(), NEW_ROUTE),
    Row("elsewhere it gets an Ingress", exposed(), NEW_INGRESS),
    Row("as it does without the right to Routes", exposed(), NEW_INGRESS, refusals={"Route": 403}),
    Row("where nothing is recorded", exposed(INGRESS), []),
    on_openshift("the setting asks for an Ingress", exposed(), NEW_INGRESS, policy={"ingress_on_openshift": True}),
    on_openshift("so does a host", exposed(changes={f"{HEAD}/ingressOptions/host": "a.example.com"}), NEW_INGRESS),
    on_openshift("and a class", exposed(annotations={"kubernetes.io/ingress.class": "nginx"}), NEW_INGRESS),
    on_openshift("an Ingress stays, and that is recorded", exposed(INGRESS), [RECORD]),
    on_openshift("so it comes back if it is deleted", exposed(annotations={CHOICE: "Ingress"}), NEW_INGRESS),
    on_openshift(
        "a Route stays as the user edited it", exposed(ROUTE), [RECORD], policy={"ingress_on_openshift": True}
    ),
    on_openshift("a cluster that has both keeps both", exposed(ROUTE, INGRESS), []),
    on_openshift(
        "until one is chosen",
        exposed(ROUTE, INGRESS, annotations={CHOICE: "Route"}),
        ["delete ingress/ray-head-ingress"],
    ),
    on_openshift("or the other", exposed(ROUTE, INGRESS, annotations={CHOICE: "Ingress"}), ["delete route/any-name"]),
    on_openshift("a Route goes with enableIngress", [*cluster(), HEAD_POD, ROUTE], ["delete route/any-name"]),
    on_openshift(
        "but not a user's own",
        [*cluster(), HEAD_POD, manifest("Route", "theirs", labels={"ray.io/cluster": "ray"})],
        [],
    ),
    on_openshift(
        "a service's next cluster follows the one before",
        of_a_service(manifest("Ingress", "old", "RayCluster/old")),
        ["annotate rayservice/chat ingress-kind", *NEW_INGRESS],
    ),
    on_openshift("or what is recorded on the service", of_a_service(annotations={CHOICE: "Ingress"}), NEW_INGRESS),
    on_openshift("an Ingress that cannot be seen may exist", exposed(), ["event MissingRight"], unwatched=("Ingress",)),
    Row("while OpenShift's API is down, nothing is chosen", exposed(), [], refusals={"Route": 503}),
    Row("and an Ingress stays", exposed(INGRESS), [], refusals={"Route": 503}),
    Row(
        "a Route that is asked for needs the CRD",
        exposed(annotations={CHOICE: "Route"}),
        ["event MissingCRD"],
        {"Stalled": "True MissingCRD"},
    ),
)
def test_the_choice(row):
    check(row)


def test_a_cluster_with_a_token_gets_no_warning():
    given = exposed(changes={"spec/authOptions/mode": "token"})
    plan, _ = plan_row(on_openshift("", given, []))
    assert [action.lane for action in plan.actions if "route" in action.lane.lower()] == ["route/ray-head-route"]


def test_each_cluster_has_its_own_route_whose_host_is_a_dns_label():
    chance = random.Random(1)
    for _ in range(300):
        namespace, prefix = "n" * chance.randint(1, 55), "c" + "".join(chance.choices("ab-", k=chance.randint(0, 46)))
        pair = [ray(EXPOSED | {"metadata/namespace": namespace}, name=f"{prefix}-{end}") for end in ("bcdfg", "bcdfh")]
        names = {cluster_route(each)["metadata"]["name"] for each in pair}
        assert len(names) == 2
        assert all(re.fullmatch("[a-z].*[a-z0-9]", name) and len(f"{name}-{namespace}") <= 63 for name in names)
