"""Notices KubeRay at work where we manage. It can be when it has leader election off, or holds another Lease."""

import asyncio
from datetime import datetime, timedelta

import structlog

from rayledger_core.diagnosis.context import top_owner
from rayledger_core.ray import names
from rayledger_core.state import OWNER_KINDS, View
from rayledger_core.state.objects import EPOCH
from rayledger_proto.base import Ref
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Rival
from rayledger_reconciler.leases import newcomers
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

LOOK_SECONDS = 10
SKEW = timedelta(minutes=1)
"""How far the API server's clock may lag ours before a first write goes unnoticed."""


class OperatorConflicts:
    """KubeRay is silent at rest, so only a restart ends a stand-down."""

    def __init__(self) -> None:
        self.found: dict[str, Rival] = {}
        """By namespace."""
        self._before: dict[str, datetime] = {}
        """By namespace, KubeRay's last write before we took over, by the API server's clock."""
        self._since: datetime | None = None

    def took_over(self, at: datetime) -> None:
        """Whatever has been observed until now is from before the hand-over."""
        self._since = self._since or at - SKEW

    def forget_take_over(self) -> None:
        """Somebody else has held the Lease since, and KubeRay may have written with good right."""
        self._since = None

    def notice(self, view: View, observed: ObjectObserved) -> Rival | None:
        """Call it once the view has the object. Returns the first sign in each namespace."""
        at, namespace = observed.kuberay_wrote_at, observed.ref.namespace
        if at is None or namespace in self.found:
            return None
        before = self._before.get(namespace, EPOCH)
        if self._since is None:
            self._before[namespace] = max(before, at)
            return None
        obj = view.objects.get(observed.ref.uid)
        # An object restored from a backup can bring along writes that are older than itself.
        if obj is None or at <= max(before, self._since) or at < obj.created:
            return None
        # Such as the Events about its own pod.
        if (owner := top_owner(view, obj)).ref.kind not in OWNER_KINDS:
            return None
        self.found[namespace] = Rival(owner=owner.ref, written=obj.ref, at=at)
        return self.found[namespace]

    async def await_newcomer(self, kube: Kube, settings: Settings, view: View) -> None:
        """Returns when a KubeRay has started on one of our named namespaces, which may be long before it writes."""
        known, trouble = len(self.found), ""
        while len(self.found) == known:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                leases, trouble = await newcomers(kube, settings), ""
            except (ApiError, UserError) as error:
                if trouble != (trouble := str(error)):
                    log.warning("cannot look for a KubeRay that has started", error=trouble)
            else:
                for obj in view.objects.of_kind(*OWNER_KINDS) if leases else ():
                    if lease := leases.get(obj.ref.namespace):
                        written = Ref(kind="Lease", namespace=names.namespace(lease), name=names.of(lease))
                        rival = Rival(owner=top_owner(view, obj).ref, written=written, at=now())
                        self.found.setdefault(obj.ref.namespace, rival)
