"""Detects KubeRay working in a namespace that we manage, as it can with leader election off or with another Lease."""

import asyncio
from datetime import datetime, timedelta

import structlog

from rayledger_core.diagnosis.context import top_owner
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray import names
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.state import View
from rayledger_proto.base import Ref
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Rival
from rayledger_reconciler.leases import watched_by_kuberay
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

POLL_SECONDS = 10
CLOCK_SKEW = timedelta(minutes=1)
"""How far the API server's clock may lag ours before a first write goes unnoticed."""


class OperatorConflicts:
    """A conflict makes the reconciler stand down there until a restart, since an idle KubeRay cannot be detected."""

    def __init__(self) -> None:
        self.found: dict[str, Rival] = {}
        """By namespace."""
        self._last_write_before: dict[str, datetime] = {}
        """By namespace, KubeRay's last write before we took over, by the API server's clock."""
        self._since: datetime | None = None

    def took_over(self, at: datetime) -> None:
        """Whatever has been observed until now is from before the hand-over."""
        self._since = self._since or at - CLOCK_SKEW

    def forget_take_over(self) -> None:
        """Call this when someone else has held the Lease in between, since KubeRay may then have written rightly."""
        self._since = None

    def check(self, view: View, observed: ObjectObserved) -> Rival | None:
        """Call this once the view has the object. Returns a conflict only for the first write in each namespace."""
        at, namespace = observed.kuberay_wrote_at, observed.ref.namespace
        if at is None or namespace in self.found:
            return None
        before = self._last_write_before.get(namespace, EPOCH)
        if self._since is None:
            self._last_write_before[namespace] = max(before, at)
            return None
        obj = view.objects.get(observed.ref.uid)
        # An object restored from a backup can bring along writes that are older than itself.
        if obj is None or at <= max(before, self._since) or at < obj.created:
            return None
        # KubeRay also writes things that belong to no Ray object, such as Events about its own pod.
        if (owner := top_owner(view, obj)).ref.kind not in RAY_KINDS:
            return None
        self.found[namespace] = Rival(owner=owner.ref, written=obj.ref, at=at)
        return self.found[namespace]

    async def await_kuberay_start(self, kube: Kube, settings: Settings, view: View) -> None:
        """Returns when a KubeRay has started on one of our named namespaces, which may be long before it writes."""
        known, last_error = len(self.found), ""
        while len(self.found) == known:
            await asyncio.sleep(POLL_SECONDS)
            try:
                leases, last_error = await watched_by_kuberay(kube, settings), ""
            except (ApiError, UserError) as error:
                if last_error != (last_error := str(error)):
                    log.warning("cannot look for a KubeRay that has started", error=last_error)
            else:
                for obj in view.objects.ray_objects() if leases else ():
                    if lease := leases.get(obj.namespace):
                        written = Ref(kind="Lease", namespace=names.namespace(lease), name=names.of(lease))
                        conflict = Rival(owner=top_owner(view, obj).ref, written=written, at=now())
                        self.found.setdefault(obj.namespace, conflict)
