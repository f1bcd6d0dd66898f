"""The claim for GCS's volume, and who may start a head on it."""

from rayledger_core.builders.pods import head_pod
from rayledger_proto.policy import Policy
from tests.support.building import plain_cluster
from tests.support.planning import DELETED, HOUR, Row, built, check, conditions, manifest, plan_row, pod, table

CLAIM = "PersistentVolumeClaim"
STARTS = ["create Secret from prerequisite", "create pods of headgroup"]
RELEASE, OWN = f"release {CLAIM.lower()}/ray-gcs-pvc", f"own {CLAIM.lower()}/ray-gcs-pvc"
REFUSED = {"Stalled": "True FailedToCreatePVC"}
HAS_RUN = {"status/conditions": conditions(RayClusterProvisioned="AllPodRunningAndReadyFirstTime")}
OUTDATED = {"metadata/annotations": {"rayledger.io/template": "earlier"}}


def cluster(name="ray", changes=None, age=HOUR, **storage):
    spec = plain_cluster()["spec"] | {"workerGroupSpecs": []}
    spec["gcsFaultToleranceOptions"] = {"backend": "rocksdb", "storage": storage}
    return manifest("RayCluster", name, None, changes, age=age, spec=spec)


def given(owner, *others):
    return [owner, built("companion", owner, kind="Service", name="ray-head-svc"), *others]


def claim(owner="RayCluster/ray", changes=None, *, age=HOUR, name="ray"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "ssd"}
    return manifest(CLAIM, f"{name}-gcs-pvc", owner, changes, age=age, labels={"ray.io/cluster": name}, spec=spec)


def head(of, state="ready", changes=None):
    name = of["metadata"]["name"]
    spec = head_pod(of, Policy(), name="head")["spec"]
    spec["containers"][0]["name"] = "ray"
    return pod(f"{name}-head", name, state, changes={"spec": spec} | (changes or {}))


RETAINED = claim(None, age=2 * HOUR)
RUNNING = head(cluster())
NOT_FOUND = {"status/conditions/0/message": '0/1 nodes are available: persistentvolumeclaim "mine" not found.'}


@table(
    Row(
        "the claim comes before the head, and no finalizer is added",
        given(cluster()),
        [f"create {CLAIM} from gcs-claim"],
    ),
    Row("the head does not wait for the claim to be bound", given(cluster(), claim()), STARTS),
    Row("at rest", given(cluster(size="1024Mi", storageClassName="ssd"), claim(), RUNNING), [], {"Stalled": None}),
    Row("Retain is applied before a head writes", given(cluster(deletionPolicy="Retain"), claim()), [RELEASE]),
    Row("Retain is applied to a claim in use", given(cluster(deletionPolicy="Retain"), claim(), RUNNING), [RELEASE]),
    Row("a retained claim is used", given(cluster(deletionPolicy="Retain"), claim(None)), STARTS),
    Row("removing Retain brings back the default", given(cluster(), claim(None), RUNNING), [OWN]),
    Row("a claim from an earlier cluster stays retained", given(cluster(), RETAINED), ["event ReusedPVC", *STARTS]),
    Row(
        "unless the spec says otherwise",
        given(cluster(deletionPolicy="DeleteWithCluster"), RETAINED, RUNNING),
        ["event ReusedPVC", OWN],
    ),
    Row(
        "the claim of an earlier cluster, which is about to be collected, is waited for",
        given(cluster(), claim(changes={"metadata/ownerReferences/0/uid": "earlier"})),
        [],
        {"Reconciling": "True WaitingForPVC", "Stalled": None},
    ),
    Row(
        "another's claim is left alone", given(cluster(), claim("StatefulSet/db")), ["event FailedToCreatePVC"], REFUSED
    ),
    Row(
        "no head starts on a claim that is being deleted",
        given(cluster(), claim(changes=DELETED)),
        ["event DeletingPVC"],
        {"Reconciling": "True DeletingPVC"},
    ),
    Row(
        "without the right to see claims",
        given(cluster()),
        ["event MissingRight"],
        {"Stalled": "True MissingRight"},
        unwatched=(CLAIM,),
    ),
    Row(
        "a cluster that has run still gets its lost head back",
        given(cluster(changes=HAS_RUN)),
        ["event MissingRight", *STARTS],
        unwatched=(CLAIM,),
    ),
    Row(
        "but is not restarted for an edit",
        given(cluster(changes=HAS_RUN | {"spec/upgradeStrategy/type": "Recreate"}), head(cluster(), changes=OUTDATED)),
        ["event MissingRight"],
        unwatched=(CLAIM,),
    ),
    Row("a named claim needs no right", given(cluster(claimName="mine")), STARTS, unwatched=(CLAIM,)),
    Row(
        "a named claim that is missing",
        given(cluster(claimName="mine"), head(cluster(claimName="mine"), "unschedulable", NOT_FOUND)),
        ["event FailedToCreatePVC", "event Unschedulable"],
        REFUSED,
    ),
    Row("naming its own claim releases it", given(cluster(claimName="ray-gcs-pvc"), claim(), RUNNING), [RELEASE]),
    Row(
        "naming a claim that will go with its owner",
        given(cluster(claimName="old-gcs-pvc"), claim("RayCluster/old", name="old")),
        ["event BorrowedPVC", *STARTS],
    ),
    Row("a larger size", given(cluster(size="2Gi"), claim(), RUNNING), ["event FailedToCreatePVC"], REFUSED),
    Row("a smaller size", given(cluster(size="1M"), claim(), RUNNING), ["event FailedToCreatePVC"], {"Stalled": None}),
    Row("another class", given(cluster(storageClassName=""), claim(), RUNNING), ["event FailedToCreatePVC"], REFUSED),
    Row(
        "an edit that cannot be applied does not keep a lost head from coming back",
        given(cluster(accessModes=["ReadWriteMany"]), claim()),
        ["event FailedToCreatePVC", *STARTS],
    ),
    Row(
        "its own last head is waited for without limit",
        given(cluster(), claim(), head(cluster(), changes={"metadata/deletionTimestamp": "2026-01-01T11:00:00Z"})),
        [],
        {"Reconciling": "True HeadPodTerminating"},
    ),
)
def test_the_claim(row):
    check(row)


SHARING = cluster(claimName="one")
OLDER, YOUNGER = cluster("old", age=2 * HOUR, claimName="one"), cluster("young", age=60, claimName="one")
IN_USE = {"Stalled": "True GcsStoreInUse"}
ELSEWHERE = {"metadata/namespace": "other"}


@table(
    Row("another head has it", given(SHARING, YOUNGER, head(YOUNGER)), ["event GcsStoreInUse"], IN_USE),
    Row("of two without a head, the younger waits", given(SHARING, OLDER), ["event GcsStoreInUse"], IN_USE),
    Row("and the older starts", given(SHARING, YOUNGER), STARTS),
    Row(
        "the head of a deleted cluster, as of a job's last attempt, is an ordinary wait",
        given(SHARING, head(OLDER, changes=DELETED)),
        [],
        {"Reconciling": "True HeadPodTerminating", "Stalled": None},
    ),
    Row("a head that has ended does not count", given(SHARING, head(OLDER, "dead")), STARTS),
    Row("nor a suspended cluster", given(SHARING, cluster("old", {"spec/suspend": True}, claimName="one")), STARTS),
    Row("nor a claim of that name elsewhere", given(SHARING, head(OLDER, changes=ELSEWHERE)), STARTS),
    Row("another folder is another store", given(cluster(claimName="one", subPath="a"), OLDER, head(OLDER)), STARTS),
    Row(
        "one folder, spelt in two ways",
        given(cluster(claimName="one", subPath="./a/"), head(cluster("old", claimName="one", subPath="a"))),
        [],
    ),
    Row(
        "a suspended cluster wants no store",
        given(cluster(changes={"spec/suspend": True}, claimName="one"), OLDER, head(OLDER)),
        [],
        {"Stalled": None},
    ),
)
def test_one_head_to_a_store(row):
    check(row)


def test_other_owners_of_a_claim_are_kept():
    shared = claim()
    shared["metadata"]["ownerReferences"].append(backup := {"kind": "Backup", "name": "nightly", "uid": "b"})
    plan, _ = plan_row(Row("", given(cluster(deletionPolicy="Retain"), shared, RUNNING), []))
    assert plan.actions[0].metadata == {"ownerReferences": [backup]}
    assert plan.actions[0].version
