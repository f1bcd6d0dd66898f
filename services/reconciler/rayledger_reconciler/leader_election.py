"""Takes and renews the Leases, and says where this process may act.

With -n, each namespace has a Lease, and the leader manages those that it holds. Otherwise it needs every Lease.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import structlog

from rayledger_proto.policy import Unmanaged, UnmanagedReason
from rayledger_reconciler import leases as leadership
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_reconciler.stand_downs import StandDowns
from rayledger_runtime import rights
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError, describe
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.lease import DURATION, PREFIX, RETRY, Lease, new_identity
from rayledger_runtime.service import first_of
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

ASK_RIGHTS_SECONDS = 10
TERMINATING = "because it is being terminated"
REFUSALS: dict[int, UnmanagedReason] = {403: "forbidden", 404: "deleted"}


@dataclass
class _Candidacy:
    lease: Lease
    stand_downs: StandDowns
    problem: Unmanaged | None = None
    """Why the last try did not leave this process holding the Lease."""
    free_since: float | None = None
    """Since when it has been seen to exist with nobody's claim on it."""
    tried: bool = False
    lacks_rights: bool = False
    held_last: bool = False
    """Whether nobody else has been seen to hold it since this process did."""
    terminating: bool = False
    """Whether it counts as held only because its namespace is being deleted."""

    def fail(self, reason: UnmanagedReason, message: str) -> None:
        self.free_since = None
        self.held_last &= reason != "taken"
        if reason != "unreachable":
            self.terminating = False
            self.lease.let_lapse()
        if not self.problem or (self.problem.reason, self.problem.message) != (reason, message):
            self.problem = Unmanaged(namespace=self.lease.namespace, reason=reason, message=message, at=now())

    @property
    def refused(self) -> bool:
        return self.problem is not None and self.problem.reason in REFUSALS.values()


class LeaderElection:
    """With no Lease to take, as in `observe`, this process always leads."""

    def __init__(self, settings: Settings, rivals: OperatorConflicts, kube: Kube | None = None) -> None:
        self.tenure = 0
        """Goes up each time that this process takes a Lease while it holds no other."""
        self.gives_up = True
        """Whether the Leases are released at the end, and not left to expire."""
        self._settings, self._rivals, self._kube = settings, rivals, kube
        self._by_namespace = settings.mode == "manage" and bool(settings.namespace)
        self._identity = new_identity()
        self._all: list[_Candidacy] = []
        self._moved_to: list[tuple[str, str]] = []
        self._news = asyncio.Event()

    @classmethod
    async def join(cls, kube: Kube, settings: Settings, rivals: OperatorConflicts) -> Self:
        """Waits for the API server. Raises UserError if there is no namespace in which this process has its rights."""
        while True:
            try:
                return await cls._join(kube, settings, rivals)
            except ApiError as error:
                if 0 < error.status < 500 and error.status != 429:
                    raise UserError(f"cannot check this account's rights and the Leases ({error}); try again") from None
                log.warning("cannot check this account's rights and the Leases; trying again", error=str(error))
                await asyncio.sleep(RETRY)

    @classmethod
    async def _join(cls, kube: Kube, settings: Settings, rivals: OperatorConflicts) -> Self:
        election, places = cls(settings, rivals, kube), settings.namespace or [""]
        needed = rights.MANAGING if settings.mode == "manage" else ()
        lacking = await asyncio.gather(*(rights.missing(kube, needed, each) for each in places))
        if all(lacking):
            raise rights.refusal(lacking[0], places[0])
        election._stand_for(kube, await leadership.leases(kube, settings))
        for each, missing in zip(election._all, lacking, strict=False):
            each.lacks_rights = bool(missing)
        return election

    @property
    def held(self) -> dict[str, int]:
        """The tenure of each Lease that is held now."""
        return {str(each.lease): each.lease.tenure for each in self._all if each.lease.held}

    @property
    def leads(self) -> bool:
        held = [each.lease.held for each in self._all]
        return any(held) if self._by_namespace and held else all(held)

    @property
    def settled(self) -> bool:
        """Whether each Lease is either held or known not to be had. Until then, a term would only be begun again."""
        return all(each.lease.held or each.problem for each in self._all)

    @property
    def unmanaged(self) -> tuple[Unmanaged, ...]:
        return tuple(each.problem for each in self._all if each.problem and not each.lease.held)

    def covers(self, namespace: str) -> bool:
        """Whether this process may write there now."""
        return self.leads and all(each.lease.held for each in self._all if each.lease.namespace == namespace)

    def waiting_for(self) -> str | None:
        # A standby is ready, or a rolling update would wait for it for ever.
        if self.leads or any(_peer_holds(each) for each in self._all):
            return None
        first = next((each for each in self._all if not each.lease.held), self._all[0])
        if first.problem and first.problem.reason == "taken":
            return f"the Lease {first.lease}, which {first.lease.holder} holds"
        return f"the Lease {first.lease}" + (f" ({first.problem.message})" if first.problem else "")

    async def until(self, check: Callable[[], bool]) -> None:
        """For a check on the Leases, which can lapse with no call at all."""
        while not check():
            await (asyncio.sleep(0.1) if self._all else asyncio.Future())

    def renew_now(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def run(self) -> None:
        """Takes each Lease whenever it may and renews it, until cancelled. Then it gives them up."""
        while self._kube and self._all:
            moves = [self._await_move(self._kube)] if self._settings.mode == "manage" and not self._by_namespace else []
            try:
                await first_of(*(self._keep(self._kube, each) for each in self._all), *moves)
            finally:
                await self._release_all()
            self._stand_for(self._kube, self._moved_to)
        await asyncio.Future()

    def _stand_for(self, kube: Kube, names: list[tuple[str, str]]) -> None:
        leases = [Lease(kube, namespace, name, self._identity) for namespace, name in names]
        self._all = [
            _Candidacy(lease, StandDowns(lease, self._rivals, lease.namespace if self._by_namespace else ""))
            for lease in leases
        ]

    async def _await_move(self, kube: Kube) -> None:
        """KubeRay's Lease goes with its namespace, which may well be deleted after a hand-over."""
        present = [(each.lease.namespace, each.lease.name) for each in self._all]
        self._moved_to = present
        while self._moved_to == present:
            await asyncio.sleep(RETRY)
            if any(each.refused for each in self._all):
                try:
                    self._moved_to = await leadership.leases(kube, self._settings)
                except (ApiError, UserError) as error:
                    log.warning("cannot look for another place for the Lease", error=str(error))

    async def _keep(self, kube: Kube, own: _Candidacy) -> None:
        while True:
            started, news = time.monotonic(), self._news
            await self._try(kube, own)
            # Counted from the start of the try, since so is the hold that it bought.
            pause = ASK_RIGHTS_SECONDS if own.lacks_rights else RETRY if own.lease.held else RETRY / 2
            with suppress(TimeoutError):
                async with asyncio.timeout(started + pause - time.monotonic()):
                    await news.wait()

    async def _try(self, kube: Kube, own: _Candidacy) -> None:
        lease, before = own.lease, own.problem
        try:
            if own.lacks_rights and (lacking := await rights.missing(kube, rights.MANAGING, lease.namespace)):
                own.fail("forbidden", str(rights.refusal(lacking, lease.namespace)))
            else:
                own.lacks_rights = False
                await self._hold(own)
        except TimeoutError:
            own.fail("unreachable", "the API server did not answer in time")
        except ApiError as error:
            if error.status != 409:
                own.fail(REFUSALS.get(error.status, "unreachable"), str(error))
        own.tried = True
        if not self.tenure and all(each.refused and not each.lease.holder for each in self._all):
            raise UserError(
                f"cannot take the Lease {lease} ({own.problem and own.problem.message}); make sure that the namespace "
                "exists, and grant get, create and update on leases.coordination.k8s.io there"
            )
        if (problem := own.problem) and problem is not before:
            if problem.reason == "taken":
                log.info("standing by: another operator holds the Lease", lease=str(lease), holder=lease.holder)
            else:
                log.warning("cannot take or renew the Lease", lease=str(lease), error=problem.message)

    async def _hold(self, own: _Candidacy) -> None:
        lease = own.lease
        if lease.ours or own.terminating:
            try:
                await self._write(own)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        await lease.read()
        own.terminating = False
        own.stand_downs.note()
        own.free_since = (own.free_since or time.monotonic()) if lease.exists and not lease.ours else None
        if lease.taken:
            own.fail("taken", f"{lease.holder} holds the Lease")
        elif lease.ours:
            await self._write(own)
        elif self._may_take(own):
            own.stand_downs.inherit()
            if not self.held:
                self._rivals.forget_take_over()
            await self._write(own)
        else:
            own.problem = None

    async def _write(self, own: _Candidacy) -> None:
        lease = own.lease
        tenure, started = lease.tenure, time.monotonic()
        try:
            await lease.hold(own.stand_downs.annotations())
            own.terminating = False
        except ApiError as error:
            # Such a namespace loses its Lease at once, and then waits for our finalizers. Nobody can create anything
            # in it, so it is safe for the leader to finish there.
            if not (self._by_namespace and TERMINATING in str(error) and (own.held_last or self.held)):
                raise
            lease.count_as_held(started)
            own.terminating = True
        own.stand_downs.note()
        own.problem, own.held_last = None, True
        if lease.tenure != tenure and (len(self.held) == 1 or not self._by_namespace):
            self.tenure += 1
            for each in self._all:
                each.problem = None
            # The others may have been waiting for this one, or for the API server as it was.
            self.renew_now()

    def _may_take(self, own: _Candidacy) -> bool:
        """In order, so that two processes cannot each hold some."""
        earlier = self._all[: self._all.index(own)]
        if not self._by_namespace:
            return all(each.lease.held for each in earlier)
        if self.held:
            return True
        if not all(each.problem for each in earlier) or not all(each.tried or each is own for each in self._all):
            return False
        # A namespace that returns is its leader's to take. One that stays free is of no interest to that holder.
        left_alone = own.free_since is not None and time.monotonic() - own.free_since > DURATION
        return left_alone or not any(each.lease.taken for each in self._all)

    async def _release_all(self) -> None:
        """Whoever cancels this asks again before a slow API server has answered."""
        releases = [asyncio.create_task(self._release(each)) for each in self._all]
        interrupted = None
        while not all(each.done() for each in releases):
            try:
                await asyncio.wait(releases)
            except asyncio.CancelledError as error:
                interrupted = error
        if interrupted:
            raise interrupted

    async def _release(self, own: _Candidacy) -> None:
        own.lease.let_lapse()
        if self.gives_up and own.lease.ours and not own.refused:
            try:
                await own.lease.release(own.stand_downs.annotations())
            except (ApiError, TimeoutError) as error:
                log.warning("cannot give up the Lease, so it will expire", lease=str(own.lease), error=describe(error))


def _peer_holds(own: _Candidacy) -> bool:
    return own.lease.holder.startswith(PREFIX) and not own.lease.ours and not own.refused
