"""A stand-in for the API server's storage, for one namespace. Stored objects are never changed in place."""

import base64
import itertools
from collections import defaultdict
from datetime import timedelta

from rayledger_core.kube.timestamps import format_time
from rayledger_core.ray.kinds import KINDS, kind_of
from rayledger_runtime.kube import ApiError

NAMESPACE = "ml"


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def name_of(obj):
    return obj["metadata"]["name"]


def uid_of(obj):
    return obj["metadata"]["uid"]


def label(obj, name):
    return obj["metadata"].get("labels", {}).get(f"ray.io/{name}")


def owner_of(obj):
    return next((each["uid"] for each in obj["metadata"].get("ownerReferences", ())), None)


def owned_by(owner):
    return [{"kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner), "controller": True}]


def leaving(obj):
    return "deletionTimestamp" in obj["metadata"]


def holds(obj, condition):
    conditions = obj.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


class ApiServer:
    def __init__(self, loop, namespace=NAMESPACE):
        self.namespace = namespace
        self.version = 0
        self.by_uid = {}
        self.replaced = {}
        """By version, the object as it was before that change."""
        self.history = defaultdict(list)
        """By kind, every change as (version, type, object)."""
        self.listeners = []
        """Each is called with the object before and after a change. None is absence."""
        self.pruned = {}
        """By kind, the status fields that its CRD lacks."""
        self._loop, self._objects, self._numbers = loop, defaultdict(dict), itertools.count(1)

    def get(self, kind, name):
        return self._objects[kind].get(name)

    def all(self, kind):
        return list(self._objects[kind].values())

    def children(self, owner, kind):
        return [obj for obj in self._objects[kind].values() if owner_of(obj) == uid_of(owner)]

    def create(self, obj):
        kind, number = kind_of(obj), next(self._numbers)
        if self.get(kind, name_of(obj)):
            raise ApiError(409, f'{KINDS[kind].resource} "{name_of(obj)}" already exists', "AlreadyExists")
        uid = f"{'u' if self.namespace == NAMESPACE else self.namespace}{number}"
        home = {"namespace": self.namespace} if KINDS[kind].namespaced else {}
        given = {"uid": uid, **home, "creationTimestamp": format_time(self._loop.now())}
        obj = {"apiVersion": KINDS[kind].api_version, **obj, "metadata": obj["metadata"] | given}
        if kind == "Service":
            obj["spec"] = {"clusterIP": f"192.0.2.{number % 250 + 1}"} | obj["spec"]
        if kind == "Pod":
            obj.setdefault("status", {"phase": "Pending"})
        return self._store(None, obj)

    def replace(self, obj):
        old = self._checked(kind_of(obj), name_of(obj), obj["metadata"])
        return self._store(old, obj | ({"status": old["status"]} if "status" in old else {}))

    def patch(self, kind, name, patch):
        old = self._checked(kind, name, patch.get("metadata", {}))
        if "status" in patch and kind in self.pruned:
            patch = patch | {"status": patch["status"] | dict.fromkeys(self.pruned[kind])}
        return self._store(old, merged(old, patch))

    def edit(self, obj, **patch):
        """Does nothing if that very object is gone."""
        if uid_of(obj) in self.by_uid:
            self.patch(kind_of(obj), name_of(obj), patch)

    def delete(self, kind, name, preconditions=None, *, force=False):
        """A pod that runs stays until the kubelet, or a user, forces it out."""
        old = self._checked(kind, name, preconditions or {})
        grace = 30 if kind == "Pod" and not force and old["status"]["phase"] == "Running" else 0
        if force or not leaving(old):
            at = format_time(self._loop.now() + timedelta(seconds=grace))
            self._store(old, merged(old, {"metadata": {"deletionTimestamp": at, "deletionGracePeriodSeconds": grace}}))

    def remove(self, obj, *, force=False):
        """Does nothing if that very object is gone."""
        if uid_of(obj) in self.by_uid:
            self.delete(kind_of(obj), name_of(obj), force=force)

    def _checked(self, kind, name, expected):
        if (obj := self.get(kind, name)) is None:
            raise ApiError(404, f'{KINDS[kind].resource} "{name}" not found', "NotFound")
        if any(expected[key] != obj["metadata"][key] for key in ("uid", "resourceVersion") if key in expected):
            raise ApiError(409, "the object has been modified", "Conflict")
        return obj

    def _store(self, old, obj):
        kind, obj = kind_of(obj), _defaulted(obj)
        if obj == old:
            return old
        self.version += 1
        metadata = obj["metadata"]
        edited = old is None or old.get("spec") != obj.get("spec") or leaving(old) != leaving(obj)
        counters = {"resourceVersion": str(self.version), "generation": metadata.get("generation", 0) + edited}
        obj = obj | {"metadata": metadata | counters}
        gone = leaving(obj) and not metadata.get("finalizers") and not metadata["deletionGracePeriodSeconds"]
        if gone:
            del self._objects[kind][name_of(obj)], self.by_uid[uid_of(obj)]
        else:
            self._objects[kind][name_of(obj)] = self.by_uid[uid_of(obj)] = obj
        self.history[kind].append((self.version, "DELETED" if gone else "MODIFIED" if old else "ADDED", obj))
        self.replaced[self.version] = old
        for listener in tuple(self.listeners):
            listener(old, None if gone else obj)
        return obj


def _defaulted(obj):
    if "stringData" in obj:
        data = {key: base64.b64encode(text.encode()).decode() for key, text in obj["stringData"].items()}
        return merged(obj, {"stringData": None, "data": data})
    if obj["kind"] == "Service":
        ports = [{"targetPort": port["port"], "protocol": "TCP"} | port for port in obj["spec"].get("ports", ())]
        return merged(obj, {"spec": {"ports": ports, "type": obj["spec"].get("type", "ClusterIP")}})
    return obj
