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
from rayledger_reconciler import leases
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

RECHECK_RIGHTS_SECONDS = 10
TERMINATING = "because it is being terminated"
REFUSALS: dict[int, UnmanagedReason] = {403: "forbidden", 404: "deleted"}


@dataclass
class _Candidacy:
    """This process's attempts to hold one Lease."""

    lease: Lease
    stand_downs: StandDowns
    problem: Unmanaged | None = None
    """Why the last try did not leave this process holding the Lease."""
    free_since: float | None = None
    """Since when it has been seen to exist without a holder."""
    tried: bool = False
    lacks_rights: bool = False
    held_last: bool = False
    """Whether this process is the last one that was seen to hold it."""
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

    def __init__(self, settings: Settings, conflicts: OperatorConflicts, kube: Kube | None = None) -> None:
        self.tenure = 0
        """Goes up each time that this process takes a Lease while it holds no other."""
        self.release_on_exit = True
        """Whether the Leases are released at the end, and not left to expire."""
        self._settings, self._conflicts, self._kube = settings, conflicts, kube
        self._by_namespace = settings.mode == "manage" and bool(settings.namespace)
        self._identity = new_identity()
        self._candidacies: list[_Candidacy] = []
        self._relocated_to: list[tuple[str, str]] = []
        self._renew_requested = asyncio.Event()

    @classmethod
    async def join(cls, kube: Kube, settings: Settings, conflicts: OperatorConflicts) -> Self:
        """Waits for the API server. Raises UserError if there is no namespace in which this process has its rights."""
        while True:
            try:
                return await cls._join(kube, settings, conflicts)
            except ApiError as error:
                if 0 < error.status < 500 and error.status != 429:
                    problem = f"cannot check this account's rights and the Leases ({error})"
                    raise UserError(problem, "try again") from None
                log.warning("cannot check this account's rights and the Leases; trying again", error=str(error))
                await asyncio.sleep(RETRY)

    @classmethod
    async def _join(cls, kube: Kube, settings: Settings, conflicts: OperatorConflicts) -> Self:
        election, namespaces = cls(settings, conflicts, kube), settings.namespace or [""]
        needed = rights.MANAGING if settings.mode == "manage" else ()
        lacking = await asyncio.gather(*(rights.missing(kube, needed, each) for each in namespaces))
        if all(lacking):
            raise rights.refusal(lacking[0], namespaces[0])
        election._set_leases(kube, await leases.required(kube, settings))
        for each, missing in zip(election._candidacies, lacking, strict=False):
            each.lacks_rights = bool(missing)
        return election

    @property
    def held(self) -> dict[str, int]:
        """The tenure of each Lease that is held now."""
        return {str(each.lease): each.lease.tenure for each in self._candidacies if each.lease.held}

    @property
    def leads(self) -> bool:
        held = [each.lease.held for each in self._candidacies]
        return any(held) if self._by_namespace and held else all(held)

    @property
    def settled(self) -> bool:
        """Whether each Lease is either held or known to be unavailable. A term begun earlier would end at once."""
        return all(each.lease.held or each.problem for each in self._candidacies)

    @property
    def unmanaged(self) -> tuple[Unmanaged, ...]:
        return tuple(each.problem for each in self._candidacies if each.problem and not each.lease.held)

    def covers(self, namespace: str) -> bool:
        """Whether this process may write there now."""
        return self.leads and all(each.lease.held for each in self._candidacies if each.lease.namespace == namespace)

    def waiting_for(self) -> str | None:
        # A standby is ready, or a rolling update would wait for it for ever.
        if self.leads or any(_peer_holds(each) for each in self._candidacies):
            return None
        first = next((each for each in self._candidacies if not each.lease.held), self._candidacies[0])
        if first.problem and first.problem.reason == "taken":
            return f"the Lease {first.lease}, which {first.lease.holder} holds"
        return f"the Lease {first.lease}" + (f" ({first.problem.message})" if first.problem else "")

    async def until(self, check: Callable[[], bool]) -> None:
        """Waits until `check` holds. It polls, because a Lease can expire without any event."""
        while not check():
            await (asyncio.sleep(0.1) if self._candidacies else asyncio.Future())

    def renew_now(self) -> None:
        self._renew_requested.set()
        self._renew_requested = asyncio.Event()

    async def run(self) -> None:
        """Takes each Lease whenever it may and renews it, until cancelled. Then it gives them up."""
        while self._kube and self._candidacies:
            moves = (
                [self._await_relocation(self._kube)]
                if self._settings.mode == "manage" and not self._by_namespace
                else []
            )
            try:
                await first_of(*(self._maintain(self._kube, each) for each in self._candidacies), *moves)
            finally:
                await self._release_all()
            self._set_leases(self._kube, self._relocated_to)
        await asyncio.Future()

    def _set_leases(self, kube: Kube, names: list[tuple[str, str]]) -> None:
        self._candidacies = [
            _Candidacy(lease, StandDowns(lease, self._conflicts, lease.namespace if self._by_namespace else ""))
            for lease in (Lease(kube, namespace, name, self._identity) for namespace, name in names)
        ]

    async def _await_relocation(self, kube: Kube) -> None:
        """Returns when other Leases are needed. KubeRay's goes with its namespace, which is often deleted later."""
        present = [(each.lease.namespace, each.lease.name) for each in self._candidacies]
        self._relocated_to = present
        while self._relocated_to == present:
            await asyncio.sleep(RETRY)
            if any(each.refused for each in self._candidacies):
                try:
                    self._relocated_to = await leases.required(kube, self._settings)
                except (ApiError, UserError) as error:
                    log.warning("cannot look for another place for the Lease", error=str(error))

    async def _maintain(self, kube: Kube, candidacy: _Candidacy) -> None:
        while True:
            started, renew_requested = time.monotonic(), self._renew_requested
            await self._attempt(kube, candidacy)
            # The pause counts from the start of the attempt, as the Lease's duration does.
            pause = RECHECK_RIGHTS_SECONDS if candidacy.lacks_rights else RETRY if candidacy.lease.held else RETRY / 2
            with suppress(TimeoutError):
                async with asyncio.timeout(started + pause - time.monotonic()):
                    await renew_requested.wait()

    async def _attempt(self, kube: Kube, candidacy: _Candidacy) -> None:
        lease, before = candidacy.lease, candidacy.problem
        try:
            if candidacy.lacks_rights and (lacking := await rights.missing(kube, rights.MANAGING, lease.namespace)):
                candidacy.fail("forbidden", str(rights.refusal(lacking, lease.namespace)))
            else:
                candidacy.lacks_rights = False
                await self._acquire_or_renew(candidacy)
        except TimeoutError:
            candidacy.fail("unreachable", "the API server did not answer in time")
        except ApiError as error:
            if error.status != 409:
                candidacy.fail(REFUSALS.get(error.status, "unreachable"), str(error))
        candidacy.tried = True
        if not self.tenure and all(each.refused and not each.lease.holder for each in self._candidacies):
            raise UserError(
                f"cannot take the Lease {lease} ({candidacy.problem and candidacy.problem.message})",
                "make sure that the namespace exists, and grant get, create and update on leases.coordination.k8s.io "
                "there",
            )
        if (problem := candidacy.problem) and problem is not before:
            if problem.reason == "taken":
                log.info("standing by: another operator holds the Lease", lease=str(lease), holder=lease.holder)
            else:
                log.warning("cannot take or renew the Lease", lease=str(lease), error=problem.message)

    async def _acquire_or_renew(self, candidacy: _Candidacy) -> None:
        lease = candidacy.lease
        if lease.ours or candidacy.terminating:
            try:
                await self._write(candidacy)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        await lease.read()
        candidacy.terminating = False
        candidacy.stand_downs.read_lease()
        candidacy.free_since = (candidacy.free_since or time.monotonic()) if lease.exists and not lease.ours else None
        if lease.taken:
            candidacy.fail("taken", f"{lease.holder} holds the Lease")
        elif lease.ours:
            await self._write(candidacy)
        elif self._may_take(candidacy):
            candidacy.stand_downs.inherit()
            if not self.held:
                self._conflicts.forget_take_over()
            await self._write(candidacy)
        else:
            candidacy.problem = None

    async def _write(self, candidacy: _Candidacy) -> None:
        lease = candidacy.lease
        tenure, started = lease.tenure, time.monotonic()
        try:
            await lease.hold(candidacy.stand_downs.annotations())
            candidacy.terminating = False
        except ApiError as error:
            # Such a namespace loses its Lease at once, and then waits for our finalizers. Nobody can create anything
            # in it, so it is safe for the leader to finish there.
            if not (self._by_namespace and TERMINATING in str(error) and (candidacy.held_last or self.held)):
                raise
            lease.count_as_held(started)
            candidacy.terminating = True
        candidacy.stand_downs.read_lease()
        candidacy.problem, candidacy.held_last = None, True
        if lease.tenure != tenure and (len(self.held) == 1 or not self._by_namespace):
            self.tenure += 1
            for each in self._candidacies:
                each.problem = None
            # The other Leases may have been waiting for this one, or for the API server to come back.
            self.renew_now()

    def _may_take(self, candidacy: _Candidacy) -> bool:
        """Leases are taken in order, so that two processes cannot each hold some of them."""
        earlier = self._candidacies[: self._candidacies.index(candidacy)]
        if not self._by_namespace:
            return all(each.lease.held for each in earlier)
        if self.held:
            return True
        if not all(each.problem for each in earlier) or not all(
            each.tried or each is candidacy for each in self._candidacies
        ):
            return False
        # If another process leads, a free Lease is left to it, unless it stays free for long enough to be unwanted.
        left_alone = candidacy.free_since is not None and time.monotonic() - candidacy.free_since > DURATION
        return left_alone or not any(each.lease.taken for each in self._candidacies)

    async def _release_all(self) -> None:
        """Finishes even if cancelled again, which happens when the API server is slow to answer."""
        releases = [asyncio.create_task(self._release(each)) for each in self._candidacies]
        interrupted = None
        while not all(each.done() for each in releases):
            try:
                await asyncio.wait(releases)
            except asyncio.CancelledError as error:
                interrupted = error
        if interrupted:
            raise interrupted

    async def _release(self, candidacy: _Candidacy) -> None:
        candidacy.lease.let_lapse()
        if self.release_on_exit and candidacy.lease.ours and not candidacy.refused:
            try:
                await candidacy.lease.release(candidacy.stand_downs.annotations())
            except (ApiError, TimeoutError) as error:
                log.warning(
                    "cannot give up the Lease, so it will expire", lease=str(candidacy.lease), error=describe(error)
                )


def _peer_holds(candidacy: _Candidacy) -> bool:
    return candidacy.lease.holder.startswith(PREFIX) and not candidacy.lease.ours and not candidacy.refused
