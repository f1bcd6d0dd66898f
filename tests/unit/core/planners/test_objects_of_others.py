"""A user's own object is left alone, even with the name of a cluster's child and the label that lists it there."""

from tests.support.planning import Row, check, table
from tests.unit.core.planners import test_gangs as gangs
from tests.unit.core.planners import test_tls as tls

RESTORED = {"metadata/ownerReferences": []}
USERS = RESTORED | {"metadata/labels": {"ray.io/cluster": "ray"}}
SMALL = {"spec/minMember": 1}


@table(
    Row("a PodGroup is not deleted", [*gangs.cluster(), gangs.pod_group(USERS)], gangs.STARTS),
    Row(
        "nor one that has the cluster's own name",
        [*gangs.cluster(), gangs.pod_group(USERS, scheduler="scheduler-plugins")],
        gangs.STARTS,
    ),
    Row("nor resized", [*gangs.cluster(), gangs.pod_group(USERS | SMALL)], [gangs.CREATES], policy=gangs.VOLCANO),
    Row(
        "but one from a backup is",
        [*gangs.cluster(), gangs.pod_group(RESTORED | SMALL)],
        [gangs.UPDATES],
        policy=gangs.VOLCANO,
    ),
    Row(
        "an Issuer and a Certificate are not rewritten, and their Secret is neither owned nor used",
        [*tls.cluster(), *tls.certificates(changes={"ray-ca-issuer": USERS, "ray-head": USERS})],
        ["create Issuer from issuer", tls.OWN, "create Certificate from certificate", tls.OWN],
    ),
    Row(
        "but those from a backup are used",
        [*tls.cluster(), *tls.certificates(changes={"ray-": RESTORED})],
        [*tls.READY, *tls.HEAD],
    ),
)
def test_objects_of_others(row):
    check(row)
