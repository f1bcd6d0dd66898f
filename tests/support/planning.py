"""Table tests for the planners: a row gives a state, and names the actions that must come of it."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import pytest

from rayledger_core.builders import recipes
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output, without_quoted_output
from rayledger_core.planners import decide
from rayledger_core.ray.kinds import WATCHED_KINDS, kind_of
from rayledger_core.ray.serve_config import summarize
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.state import View
from rayledger_proto.actions import RayAction
from rayledger_proto.base import Basis, Position, Ref
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed
from tests.support.building import edited

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)
HOUR = 3600
OUTPUT = "zq7-printed-by-the-workload"
PAUSED = {"rayledger.io/paused": "true"}
DELETED = {"metadata/deletionTimestamp": "2026-01-01T12:00:00Z"}


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def manifest(kind, name, owner=None, changes=None, *, age=HOUR, labels=None, annotations=None, **body):
    """An object as the API server holds it. `changes` are values by path, such as `spec/suspend`."""
    metadata = {"name": name, "namespace": "ml", "uid": f"{kind}/{name}", "generation": 1}
    metadata |= {"creationTimestamp": ago(age), "labels": labels or {}, "annotations": annotations or {}}
    if owner:
        metadata["ownerReferences"] = [{"kind": owner.partition("/")[0], "name": owner.partition("/")[2], "uid": owner}]
    whole = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, **body}
    return edited(copy.deepcopy(whole), copy.deepcopy(changes or {}))


def built(builder, source, using=None, **params):
    """What a recipe gives, once the API server has stored it and filled in its defaults."""
    obj = recipes.build(builder, recipes.BuildInputs(source, params, Policy(), using or {}))
    for port in obj["spec"].get("ports", ()):
        port.setdefault("targetPort", port["port"])
    stored = {"uid": f"{obj['kind']}/{obj['metadata']['name']}", "creationTimestamp": ago(HOUR), "generation": 1}
    return obj | {"metadata": obj["metadata"] | stored}


def conditions(age=HOUR, **reasons):
    """Conditions that hold, each with its reason."""
    since = {"lastTransitionTime": ago(age)}
    return [{"type": type, "status": "True", "reason": reason, **since} for type, reason in reasons.items()]


def pod(name, cluster="ray", state="ready", *, group="small", restarts=0, image="ray:2.61.0", changes=None, **metadata):
    """A head if its name has that word. `state` is ready, unready, pending, unschedulable or dead."""
    role, group = ("head", "headgroup") if "head" in name else ("worker", group)
    labels = {"ray.io/cluster": cluster, "ray.io/node-type": role, "ray.io/group": group, "ray.io/is-ray-node": "yes"}
    labels |= {"ray.io/identifier": f"{cluster}-{role}", "app.kubernetes.io/name": "kuberay"}
    labels |= {"app.kubernetes.io/created-by": "kuberay-operator", **metadata.pop("labels", {})}
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": ago(1)}}
    running = {"running": {"startedAt": ago(metadata.get("age", HOUR))}}
    container = {"name": "ray", "restartCount": restarts, "state": ended if state == "dead" else running}
    status = {"phase": "Running", "podIP": "192.0.2.1", "containerStatuses": [container]}
    status = {
        "ready": status | {"conditions": conditions(Ready="")},
        "unready": status,
        "dead": status | {"phase": "Failed"},
        "pending": {"phase": "Pending"},
        "unschedulable": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    }[state]
    spec = {"containers": [{"name": "ray", "image": image}]}
    return manifest("Pod", name, f"RayCluster/{cluster}", changes, labels=labels, spec=spec, status=status, **metadata)


def ref(kind, name):
    return Ref(kind=kind, namespace="ml", name=name, uid=f"{kind}/{name}")


def head_probe(cluster, **answer):
    """What the head CLUSTER-head answered."""
    head, answer = ref("Pod", f"{cluster}-head"), {"incarnation": "first", "restarts": 0} | answer
    return HeadProbed(cluster=ref("RayCluster", cluster), head=head, route="direct", **answer)


@dataclass(frozen=True)
class Tried:
    """The state so far was planned `seconds_ago`, and the actions had this outcome. Objects stay as they were.

    If the plan has an action for Ray, the outcome is that action's, and the writes before it were done.
    """

    outcome: str
    seconds_ago: float = 0
    message: str = ""
    reaches_ray: bool = True
    """If not, the outcome is that of the first write in the lane, whose other actions are skipped."""


@dataclass(frozen=True)
class Row:
    title: str
    given: list
    """Objects, probes and `Tried`, in order. The first is the owner. An object given again replaces the earlier one."""
    actions: list[str]
    """All of them but the status patch, as `describe` words them."""
    status: dict = field(default_factory=dict)
    """Some of the resulting status: fields by path, and conditions by type, as `True Reason`. None is absent."""
    wakes_in: float | None = None
    """Seconds until the next look, where the row is about that."""
    policy: dict = field(default_factory=dict)
    unwatched: tuple[str, ...] = ()
    refusals: dict = field(default_factory=lambda: {"Route": 404})
    """The HTTP status of each add-on that is not watched either. With Routes, the cluster is OpenShift."""
    records_revisions: bool = False
    """Whether the row is about writes to revisions or failed attempts. Otherwise they come first, unlisted."""


def table(*rows):
    return pytest.mark.parametrize("row", rows, ids=[row.title for row in rows])


def check(row):
    plan, status = plan_row(row)
    assert plan.error == ""
    assert [describe(action) for action in plan.actions if action.do != "patch-status"] == row.actions
    assert {key: _status_at(status, key) for key in row.status} == row.status
    if row.wakes_in is not None:
        assert plan.wake_at == NOW + timedelta(seconds=row.wakes_in)


def plan_row(row):
    """The plan, and the owner's status once it is carried out."""
    ledger = _Ledger(row)
    plan = ledger.plan(NOW)
    status = ledger.owner.body.get("status") or {}
    for action in plan.actions:
        if action.do == "patch-status":
            status = _merged(status, action.status)
    return plan, status


def check_output_is_masked(given):
    """The plan passes on `OUTPUT`, in words by which masking can tell it from rayledger's own."""
    plan, status = plan_row(Row("", given, []))
    reasons = [action.because for action in plan.actions]
    assert OUTPUT in str([status, reasons])
    masked = rewrite_output(given[0]["kind"], {"status": status}, outline)
    assert OUTPUT not in str([masked, *map(without_quoted_output, reasons)])


def describe(action):
    match action.do:
        case "create" | "update":
            return f"{action.do} {action.target.kind} from {action.recipe.builder}{' (kept)' * action.recipe.kept}"
        case "create-pods":
            indexes = "".join(f" {slot.replica_index}" for slot in action.pods if slot.replica_index is not None)
            return f"create pods of {action.group}{indexes}{' (kept)' * action.recipe.kept}"
        case "delete":
            return f"delete {' '.join(map(str, action.targets))}"
        case "patch-metadata" if "finalizers" in action.metadata:
            return "add finalizer" if action.metadata["finalizers"][-1:] not in ([], ["orphan"]) else "remove finalizer"
        case "patch-metadata" if "ownerReferences" in action.metadata:
            return f"{'own' if action.metadata['ownerReferences'] else 'release'} {action.target}"
        case "patch-metadata" if len(action.metadata) > 1:
            verb = "drain" if action.metadata["annotations"]["rayledger.io/draining-since"] else "keep"
            return f"{verb} {action.target} serve={action.metadata['labels']['ray.io/serve']}"
        case "patch-metadata":
            ((section, values),) = action.metadata.items()
            keys = ["-" * (value is None) + key.rpartition("/")[2] for key, value in values.items()]
            return f"{'label' if section == 'labels' else 'annotate'} {action.target} {' '.join(keys)}"
        case "announce":
            return f"event {action.reason}"
        case "submit-serve-config":
            return f"send config to {action.cluster.name}: {action.cause}"
    return action.do.replace("-", " ")


class _Ledger:
    def __init__(self, row):
        self.view, self.policy, self.uid = View(), Policy(**row.policy), row.given[0]["metadata"]["uid"]
        self.row = row
        unseen = dict.fromkeys(row.unwatched, "forbidden") | {kind: f"HTTP {n}" for kind, n in row.refusals.items()}
        counts = Counter(dict.fromkeys(WATCHED_KINDS.keys() - unseen.keys(), 0))
        self.publish(SnapshotBegan(snapshot="1", reason="test"))
        self.publish(SnapshotEnded(snapshot="1", counts=counts, unseen=unseen, refusals=row.refusals))
        for each in row.given:
            if isinstance(each, Tried):
                self.attempt(each)
            else:
                self.publish(_observed(each) if isinstance(each, dict) else each)

    @property
    def owner(self):
        return self.view.objects.get(self.uid)

    def plan(self, now):
        plan = decide(self.view, self.owner, now, self.policy)
        if self.row.records_revisions:
            return plan
        for _ in range(4):
            if not (record := next((each for each in plan.actions if each.lane in ("revisions", "failure")), None)):
                return replace(plan, actions=tuple(each for each in plan.actions if "revision" not in each.lane))
            self.publish(_observed(_merged(self.owner.body, {"metadata": record.metadata})))
            plan = decide(self.view, self.owner, now, self.policy)
        raise AssertionError("the record of revisions does not settle")

    def publish(self, payload, time=NOW - timedelta(seconds=HOUR)):
        position = Position(0, self.view.position.sequence + 1)
        self.view.apply(Stored(position, wrap(payload, id=str(position), source="/test", time=time)))
        return str(position)

    def attempt(self, tried):
        then, owner = NOW - timedelta(seconds=tried.seconds_ago), self.owner
        actions = self.plan(then).actions
        assert actions, "there was nothing to try"
        basis = Basis(term="", position=self.view.position, now=then, version="test", count=1)
        about = {"owner": owner.ref, "generation": owner.generation, "version": owner.version}
        decision = self.publish(Decided(**about, basis=basis, policy=self.policy, inputs="", actions=actions), then)
        for_ray = any(isinstance(action, RayAction) for action in actions)
        for index, action in enumerate(actions):
            outcome = tried.outcome if isinstance(action, RayAction) == for_ray else "done"
            if not tried.reaches_ray:
                outcome = "skipped" if any(each.lane == action.lane for each in actions[:index]) else tried.outcome
            if outcome != "unanswered":
                result = {"outcome": outcome, "message": tried.message}
                self.publish(Acted(decision=decision, index=index, owner=owner.ref, **result), then)


def _observed(body):
    metadata, kind = body["metadata"], kind_of(body)
    return ObjectObserved(
        change="modified",
        ref=Ref(kind=kind, namespace=metadata["namespace"], name=metadata["name"], uid=metadata["uid"]),
        version="1",
        owner_uid=next((owner["uid"] for owner in metadata.get("ownerReferences", ())), ""),
        body=copy.deepcopy(body),
        fingerprints=fingerprints(body),
        serve=summarize(body) if kind == "RayService" else None,
    )


def _status_at(status, path):
    if path[0].isupper():
        found = (each for each in status.get("conditions", ()) if each["type"] == path)
        return next((f"{each['status']} {each['reason']}" for each in found), None)
    for key in path.split("/"):
        status = (status or {}).get(key)
    return status


def _merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    before = target if isinstance(target, dict) else {}
    after = before | {key: _merged(before.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in after.items() if value is not None}
