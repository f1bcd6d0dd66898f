"""A stand-in for the API server, with the interface of `Kube`, for one namespace."""

import base64
import copy
from collections import defaultdict, deque

import orjson

from rayledger_core.view.objects import format_time
from rayledger_runtime.kube import RESOURCES, ApiError, Reply

KINDS = {resource.plural: kind for kind, resource in RESOURCES.items()}


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


class ApiServer:
    def __init__(self, clock):
        self.objects = {}
        self.watches = defaultdict(deque)
        """By kind, the changes that the watcher has not taken yet."""
        self.version = 0
        self._clock = clock

    def of_kind(self, kind):
        return [obj for (each, _), obj in sorted(self.objects.items()) if each == kind]

    def store(self, obj):
        key, obj = (obj["kind"], obj["metadata"]["name"]), copy.deepcopy(obj)
        metadata, old = obj["metadata"], self.objects.get(key)
        if obj == old:
            return obj
        self.version += 1
        for name, text in obj.pop("stringData", {}).items():
            obj.setdefault("data", {})[name] = base64.b64encode(text.encode()).decode()
        for port in obj["spec"].get("ports", ()) if obj["kind"] == "Service" else ():
            port.setdefault("targetPort", port["port"])
        if old is None:
            metadata |= {"uid": f"u{self.version}", "namespace": "ml", "creationTimestamp": format_time(self._clock())}
        edited = old is None or old.get("spec") != obj.get("spec")
        metadata |= {"resourceVersion": str(self.version), "generation": metadata.get("generation", 0) + edited}
        self.objects[key], change = obj, "modified" if old else "added"
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            del self.objects[key]
            change = "deleted"
        self.watches[obj["kind"]].append((change, obj))
        return copy.deepcopy(obj)

    def edit(self, obj, patch):
        return self.store(merged(self.objects[obj["kind"], obj["metadata"]["name"]], patch))

    def remove(self, obj):
        if "deletionTimestamp" not in obj["metadata"]:
            self.edit(obj, {"metadata": {"deletionTimestamp": format_time(self._clock())}})

    async def get(self, kind, _namespace, name):
        return copy.deepcopy(self.objects.get((kind, name)))

    async def all(self, kind, _namespace, labelSelector):
        wanted = dict(term.split("=") for term in labelSelector.split(","))
        return [obj for obj in self.of_kind(kind) if wanted.items() <= obj["metadata"]["labels"].items()]

    async def create(self, obj):
        if (obj["kind"], obj["metadata"]["name"]) in self.objects:
            raise ApiError(409, "it exists", "AlreadyExists")
        return self.store(obj)

    async def replace(self, obj):
        self._check(self.objects[obj["kind"], obj["metadata"]["name"]], obj["metadata"])
        return self.store(obj)

    async def request(self, method, path, body):
        plural, name = path.partition("/namespaces/ml/")[2].split("/")[:2]
        if (obj := self.objects.get((KINDS[plural], name))) is None:
            return Reply(404, b"{}")
        self._check(obj, body.get("preconditions") or body["metadata"])
        if method == "DELETE":
            self.remove(obj)
            return Reply(200, b"{}")
        return Reply(200, orjson.dumps(self.edit(obj, body)))

    def _check(self, obj, expected):
        if any(expected[key] != obj["metadata"][key] for key in ("uid", "resourceVersion") if key in expected):
            raise ApiError(409, "it has changed", "Conflict")
