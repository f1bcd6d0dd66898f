"""Asks the API server whose a token is, and what they may read."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from rayledger_proto.base import Json
from rayledger_runtime import rights
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import RESOURCES, ApiError, Kube
from rayledger_runtime.rights import Right
from rayledger_store.access.sight import Sight
from rayledger_store.queries import AUDIENCE
from rayledger_store.refusal import Refusal

READING = Right("list", "RayCluster")
READING_LOGS = Right("get", "Pod", "log")
REVIEWS_AT_ONCE = 16


class Reviews:
    def __init__(self, kube: Kube, watched: Collection[str], recorded: Callable[[], Awaitable[set[str]]]) -> None:
        """`watched` is empty if all namespaces are. `recorded` gives those that the ledger has."""
        self._kube = kube
        self._watched = frozenset(watched)
        self._recorded = recorded
        self._turns = asyncio.Semaphore(REVIEWS_AT_ONCE)

    async def require_rights(self) -> None:
        if lacking := await rights.missing(self._kube, rights.REVIEWING, ""):
            listed = " or ".join(map(str, lacking))
            raise UserError(f"this account may not {listed}; bind it to the ClusterRole system:auth-delegator")

    async def sight(self, token: str) -> Sight:
        try:
            return await self._sight(await self._user(token))
        except ApiError as error:
            raise Refusal(503, f"the store cannot ask Kubernetes who you are ({error})") from None

    async def _user(self, token: str) -> Json:
        """A token made for rayledger is of no use against the API server, but most people have only the other kind."""
        for audiences in ([AUDIENCE], []):
            status = await self._ask("TokenReview", {"token": token, "audiences": audiences})
            if status.get("authenticated") and set(audiences) <= set(status.get("audiences") or ()):
                return dict(status["user"])
        raise Refusal(401, "Kubernetes does not accept that token; it may have expired")

    async def _sight(self, user: Json) -> Sight:
        name = str(user.get("username", ""))
        everywhere, all_logs = await asyncio.gather(self._may(user, READING, ""), self._may(user, READING_LOGS, ""))
        if everywhere and all_logs:
            return Sight(name)
        known = self._watched | await self._recorded()
        namespaces = known if everywhere else await self._where(user, READING, known)
        if not (everywhere or namespaces):
            raise Refusal(403, f"{name} may not {READING} in any namespace that this ledger has")
        logs = namespaces if all_logs else await self._where(user, READING_LOGS, namespaces)
        # Where the watcher is confined to some namespaces, the right to all of those is the right to everything.
        whole = everywhere or bool(self._watched and namespaces == known)
        return Sight(name, None if whole else namespaces, None if whole and self._watched and logs == known else logs)

    async def _where(self, user: Json, right: Right, namespaces: frozenset[str]) -> frozenset[str]:
        allowed = await asyncio.gather(*(self._may(user, right, each) for each in namespaces))
        return frozenset(each for each, may in zip(namespaces, allowed, strict=True) if may)

    async def _may(self, user: Json, right: Right, namespace: str) -> bool:
        resource = RESOURCES[right.kind]
        spec = {
            "user": user.get("username"),
            **{name: user.get(name) for name in ("uid", "groups", "extra")},
            "resourceAttributes": {
                "verb": right.verb,
                "group": resource.group,
                "resource": resource.plural,
                "subresource": right.subresource,
                "namespace": namespace,
            },
        }
        return (await self._ask("SubjectAccessReview", spec)).get("allowed") is True

    async def _ask(self, kind: str, spec: Json) -> Json:
        async with self._turns:
            review = await self._kube.create({"apiVersion": RESOURCES[kind].api_version, "kind": kind, "spec": spec})
        return dict(review.get("status") or {})
