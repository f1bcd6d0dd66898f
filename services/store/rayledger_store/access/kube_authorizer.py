"""Asks the API server who a token belongs to (TokenReview), and what they may read (SubjectAccessReview).

That takes 2 access reviews for an administrator. For anyone else it takes 27, with at most 4 more for each of the
ledger's namespaces, and 19 more for each in which they may list Ray objects.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from rayledger_core.ray.kinds import KINDS, RAY_KINDS, WATCHED_KINDS
from rayledger_proto.base import Json
from rayledger_query.authorization.permissions import Namespaces, Permissions
from rayledger_query.ledger import AUDIENCE
from rayledger_runtime import rights
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_store.errors import HttpError

EVERYTHING = {"verb": "list", "group": "*", "resource": "*"}
LOGS = {"verb": "get", "group": "", "resource": "pods", "subresource": "log", "name": "rayledger:recorded"}
"""No pod can have this name, so a rule for it alone grants the recorded log data and no pod's log."""
REVIEWS_AT_ONCE = 16
OTHER_KINDS = [name for name, kind in WATCHED_KINDS.items() if kind.namespaced and name not in RAY_KINDS]
CLUSTER_KINDS = [name for name, kind in WATCHED_KINDS.items() if not kind.namespaced]


class KubeAuthorizer:
    def __init__(self, kube: Kube, watched: Collection[str], recorded: Callable[[], Awaitable[set[str]]]) -> None:
        """`watched` is empty if all namespaces are. `recorded` returns the namespaces that are in the ledger."""
        self._kube = kube
        self._watched = frozenset(watched)
        self._recorded = recorded
        self._limit = asyncio.Semaphore(REVIEWS_AT_ONCE)

    async def require_rights(self) -> None:
        if lacking := await rights.missing(self._kube, rights.REVIEWING, ""):
            listed = " or ".join(map(str, lacking))
            raise UserError(f"this account may not {listed}; bind it to the ClusterRole system:auth-delegator")

    async def permissions(self, token: str) -> Permissions:
        try:
            return await self._permissions_of(await self._user(token))
        except ApiError as error:
            raise HttpError(503, f"the store cannot ask Kubernetes who you are ({error})") from None

    async def _user(self, token: str) -> Json:
        """A token made for rayledger is of no use against the API server, but most people have only the other kind."""
        for audiences in ([AUDIENCE], []):
            status = await self._review("TokenReview", {"token": token, "audiences": audiences})
            if status.get("authenticated") and set(audiences) <= set(status.get("audiences") or ()):
                return dict(status["user"])
        raise HttpError(401, "Kubernetes does not accept that token; it may have expired")

    async def _permissions_of(self, user: Json) -> Permissions:
        name = str(user.get("username", ""))
        everything, all_logs = await asyncio.gather(self._may(user, EVERYTHING, ""), self._may(user, LOGS, ""))
        if everything and all_logs:
            return Permissions(name)
        known = self._watched | await self._recorded()
        kinds = await self._kinds(user, RAY_KINDS, known)
        namespaces = frozenset[str]().union(*(known if each is None else each for each in kinds.values()))
        everywhere = None in kinds.values()
        if not (everywhere or namespaces):
            listed = ", ".join(sorted(kind.resource for kind in RAY_KINDS.values()))
            raise HttpError(403, f"{name} may not list {listed} in any namespace that this ledger has")
        # Where the watcher is confined to some namespaces, the right to all of those is the right everywhere.
        everywhere = everywhere or bool(self._watched and namespaces == known)

        def normalized(places: Namespaces) -> Namespaces:
            if places is None or (self._watched and places == known):
                return None if everywhere else namespaces
            return places

        kinds |= await self._kinds(user, OTHER_KINDS, namespaces)
        kinds = {kind: normalized(places) for kind, places in kinds.items()}
        kinds |= await self._kinds(user, CLUSTER_KINDS, frozenset())
        logs = None if all_logs else await self._where(user, LOGS, namespaces)
        return Permissions(name, None if everywhere else namespaces, normalized(logs), kinds)

    async def _kinds(self, user: Json, kinds: Collection[str], among: frozenset[str]) -> dict[str, Namespaces]:
        """Where the user may list each. One that they may list nowhere is left out."""

        async def places(kind: str) -> Namespaces:
            listing = {"verb": "list", "group": KINDS[kind].group, "resource": KINDS[kind].plural}
            return None if await self._may(user, listing, "") else await self._where(user, listing, among)

        found = await asyncio.gather(*map(places, kinds))
        return {kind: each for kind, each in zip(kinds, found, strict=True) if each is None or each}

    async def _where(self, user: Json, right: Json, namespaces: frozenset[str]) -> frozenset[str]:
        allowed = await asyncio.gather(*(self._may(user, right, each) for each in namespaces))
        return frozenset(each for each, may in zip(namespaces, allowed, strict=True) if may)

    async def _may(self, user: Json, right: Json, namespace: str) -> bool:
        spec = {
            "user": user.get("username"),
            **{name: user.get(name) for name in ("uid", "groups", "extra")},
            "resourceAttributes": right | {"namespace": namespace},
        }
        return (await self._review("SubjectAccessReview", spec)).get("allowed") is True

    async def _review(self, kind: str, spec: Json) -> Json:
        async with self._limit:
            review = await self._kube.create({"apiVersion": KINDS[kind].api_version, "kind": kind, "spec": spec})
        return dict(review.get("status") or {})
