"""Each case starts a service, releases something, and returns its figures by name."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from bench.releases import callers
from bench.releases.service import Service, until
from rayledger_core.state.revisions import ROLLBACK_WINDOW
from tests.support.steady_client import KEPT, SHORT

GIVE_UP_SECONDS = 240
"""How long a bad release is watched if nothing takes it back."""
CALM_SECONDS = 30
"""For how long no request must fail before a service counts as serving again."""
JUDGING_SECONDS = 60
"""The least time for which each of many releases serves."""

Figures = dict[str, float]


class Case(NamedTuple):
    run: Callable[[Service], Awaitable[Figures]]
    canary: bool = False
    with_kuberay: bool = True


async def good(service: Service) -> Figures:
    """On a new cluster, until the old one's pods are gone."""
    await service.start()
    [old] = service.clusters()
    async with service.called() as client:
        applied = service.release("second", cluster="2")
        await until(lambda: old not in service.clusters() or service.rollbacks())
        gone = time.time()
        await asyncio.sleep(CALM_SECONDS)
    figures = callers.counts(client.results) | {"rollbacks": len(service.rollbacks())}
    for kind in (SHORT, KEPT):
        answers = client.answers(kind)
        if answers[-1].release == "second":
            last_old = max(each.ended for each in answers if each.cluster == old)
            figures[f"the old cluster's last {kind} answer, s"] = last_old - applied
    return figures | ({} if old in service.clusters() else {"until the old cluster is gone, s": gone - applied})


async def cannot_start_on_a_new_cluster(service: Service) -> Figures:
    await service.start()
    old = service.clusters()
    async with service.called() as client:
        applied = service.release("second", cluster="2", starts=False)
        removed = await until(lambda: service.rollbacks() and service.clusters() == old, GIVE_UP_SECONDS)
        gone = time.time()
        await asyncio.sleep(CALM_SECONDS)
    figures = callers.counts(client.results) | {"rollbacks": len(service.rollbacks())}
    return figures | ({"until the new cluster is gone, s": gone - applied} if removed else {})


async def bad(service: Service, **fault: Any) -> Figures:
    """In place or by canary, until callers have been served again for a while."""
    await service.start()
    [old], shares = service.clusters(), [0.0]
    async with service.called() as client:

        def is_taken_back() -> bool:
            if service.gateway:
                shares.append(service.share_beside(old))
            return any(each.restored_at for each in service.revisions().items)

        service.release("second", cluster="2" if service.gateway else "1", **fault)
        await until(lambda: is_taken_back() or client.failures, GIVE_UP_SECONDS)
        if await until(is_taken_back, GIVE_UP_SECONDS):
            await asyncio.sleep(CALM_SECONDS)
            await until(lambda: callers.has_served(client.results[:], CALM_SECONDS), GIVE_UP_SECONDS)
    served = callers.has_served(client.results, CALM_SECONDS)
    figures = callers.counts(client.results) | {"rollbacks": len(service.rollbacks()), "serves again": served}
    if span := callers.outage(client.results):
        figures["failing for, s"] = span[1] - span[0]
        figures["failed meanwhile, %"] = callers.failed_percent(client.results, span)
    return figures | ({"the route's highest share, %": max(shares)} if service.gateway else {})


async def many(service: Service, count: int, *, traffic: bool = True, errors: float = 0) -> Figures:
    """Good releases, of which the third is on a new cluster. The last is watched for as long as it could fail."""
    await service.start(errors=errors)
    rollbacks, passed = set[int](), 0

    def verdict(number: int) -> bool:
        revision = service.revisions().numbered(number)
        return bool(revision and (revision.passed_at or revision.failure))

    async with service.called() if traffic else nullcontext() as client:
        for number in range(2, count + 2):
            service.release(f"number-{number}", cluster="1" if number < 4 else "2", errors=errors)
            await until(partial(verdict, number))
            revision = service.revisions().numbered(number)
            if revision and revision.serving_at:
                seconds = ROLLBACK_WINDOW.total_seconds() if number > count else JUDGING_SECONDS
                await asyncio.sleep(revision.serving_at.timestamp() + seconds - time.time())
            rollbacks |= service.rollbacks()
            passed += bool(revision and revision.passed_at and number not in rollbacks)
    figures: Figures = {"releases": count, "passed": passed, "rollbacks": len(rollbacks)}
    return figures | (callers.counts(client.results) if client else {})


CASES = {
    "good-cluster": Case(good),
    "good-canary": Case(good, canary=True),
    "no-start-cluster": Case(cannot_start_on_a_new_cluster),
    "no-start-in-place": Case(partial(bad, starts=False)),
    "500-in-place": Case(partial(bad, errors=1)),
    "500-canary": Case(partial(bad, errors=1), canary=True),
    "many-steady": Case(partial(many, count=7), with_kuberay=False),
    "many-idle": Case(partial(many, count=6, traffic=False), with_kuberay=False),
    "many-errors": Case(partial(many, count=7, errors=0.02), with_kuberay=False),
}
