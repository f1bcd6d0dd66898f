"""What the RayCluster planner does about NetworkPolicies."""

from tests.simulation.manifests import cluster_spec, group
from tests.support.building import GROUP, edited
from tests.support.network import PROBER_PEERS, in_namespace
from tests.support.planning import DELETED, Row, Tried, built, check, manifest, pod, table
from tests.unit.core.planners.test_gcs_volume import HAS_RUN, OUTDATED

EGRESS = {"spec/networkPolicy": {"mode": "DenyAllEgress"}}
DENY_ALL = {"spec/networkPolicy": {}}
CREATE, UPDATE = (f"{verb} NetworkPolicy from network-policy" for verb in ("create", "update"))
UNOWNED = {"metadata/ownerReferences": []}
NO_GROUP = EGRESS | {"spec/workerGroupSpecs": []}


def cluster(changes=EGRESS):
    owner = manifest("RayCluster", "ray", None, changes, spec=cluster_spec(group(replicas=0)))
    return [owner, built("companion", owner, kind="Service", name="ray-head-svc")]


def policies(changes=None):
    names = ("ray-head", "ray-workers-small")
    head, workers = (built("network-policy", cluster()[0], kind="NetworkPolicy", name=name) for name in names)
    return [edited(head, changes or {}), workers]


def running(changes=EGRESS, **edit):
    return [*cluster(changes), *policies(edit), pod("ray-head")]


@table(
    Row("no pod comes before its policy", cluster(), [CREATE] * 2),
    Row("which the status says", [*cluster(), Tried("stale")], [], {"Reconciling": "True WaitingForNetworkPolicy"}),
    Row("nor without the right to make one", cluster(), ["event MissingRight"] * 2, unwatched=("NetworkPolicy",)),
    Row("then it does", [*cluster(), *policies()], ["create Secret from prerequisite", "create pods of headgroup"]),
    Row("at rest", running(), []),
    Row(
        "once it has run, a group that lacks its policy does not keep a lost head from coming back",
        [*cluster(EGRESS | HAS_RUN | {f"{GROUP}/replicas": 1}), policies()[0]],
        [CREATE, "create Secret from prerequisite", "create pods of headgroup"],
    ),
    Row(
        "nor does the head's hold up a group",
        [*cluster(EGRESS | HAS_RUN | {f"{GROUP}/replicas": 1}), policies()[1], pod("ray-head")],
        [CREATE, "create pods of small 0"],
    ),
    Row(
        "but the cluster is not restarted for an edit",
        [
            *cluster(EGRESS | HAS_RUN | {"spec/upgradeStrategy/type": "Recreate"}),
            policies()[0],
            pod("ray-head", changes=OUTDATED),
        ],
        [CREATE],
    ),
    Row("an added direction is undone", running(**{"spec/ingress": [{}]}), [UPDATE]),
    Row("so is a narrower selector", running(**{"spec/podSelector/matchLabels/app": "none"}), [UPDATE]),
    Row("so is a port on the rule for its own pods", running(**{"spec/egress/0/ports": [{"port": 1}]}), [UPDATE]),
    Row(
        "a user's own of that name is not overwritten, even with the cluster's label",
        [*cluster(), *policies(UNOWNED | {"metadata/labels": {"ray.io/cluster": "ray"}})],
        [CREATE],
    ),
    Row("but one from a backup is kept up", running(**UNOWNED, **{"spec/ingress": [{}]}), [UPDATE]),
    Row("a removed group's policy outlasts its pods", [*running(NO_GROUP), pod("w0", changes=DELETED)], []),
    Row("and then goes", running(NO_GROUP), ["delete networkpolicy/ray-workers-small"]),
    Row("all go with the field", running({}), ["delete networkpolicy/ray-head networkpolicy/ray-workers-small"]),
    Row(
        "an invalid edit lifts no isolation",
        [
            cluster()[0],
            *cluster({f"{GROUP}/minReplicas": 99, "metadata/generation": 2}),
            policies()[0],
            pod("ray-head"),
        ],
        ["event InvalidRayClusterSpec", f"{CREATE} (kept)"],
    ),
    Row("it says so if it locks itself out", cluster(DENY_ALL), [CREATE, CREATE, "event ProberNotAdmitted"]),
    Row("but not if it knows its source", cluster(DENY_ALL), [CREATE] * 2, policy={"prober_peers": PROBER_PEERS}),
    Row(
        "nor if the manifest may admit it",
        cluster({"spec/networkPolicy/head/ingressRules": [{"from": [in_namespace("ops")]}]}),
        [CREATE] * 2,
    ),
)
def test_network_policies(row):
    check(row)
