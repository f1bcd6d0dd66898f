"""The Kubernetes rights that each mode cannot do without."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from rayledger_proto.policy import Mode
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import RESOURCES, Kube


class PolicyRule(NamedTuple):
    verb: str
    kind: str
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {RESOURCES[self.kind]}" + (f"/{self.subresource}" if self.subresource else "")


def _each(verbs: str, kinds: str, subresource: str = "") -> tuple[PolicyRule, ...]:
    return tuple(PolicyRule(verb, kind, subresource) for kind in kinds.split() for verb in verbs.split())


WATCHING = _each("list watch", "RayCluster RayService Pod Service EndpointSlice")
MANAGING = (
    *_each("get create update patch delete", "RayCluster"),
    *_each("get patch", "RayService"),
    *_each("patch", "RayCluster RayService", "status"),
    *_each("get list create patch delete", "Pod"),
    *_each("get create update delete", "Service"),
    *_each("get create update", "Secret"),
    *_each("create", "Event"),
)
"""Rights that only some manifests need, such as to create a Role, are reported on the object that needs them."""
REVIEWING = _each("create", "TokenReview SubjectAccessReview")
"""For a store that asks its callers for a token."""


def needed(mode: Mode) -> tuple[PolicyRule, ...]:
    return tuple(dict.fromkeys(WATCHING + MANAGING)) if mode == "manage" else WATCHING


def probing(mode: Mode, *, proxied: bool) -> tuple[PolicyRule, ...]:
    """Reading through the proxy is left out: without it, `observe` still records Kubernetes, and says what it lacks."""
    return _each("get", "Pod") + (_each("get update", "Pod", "proxy") if proxied and mode == "manage" else ())


def where(namespace: str) -> str:
    return f"in namespace {namespace}" if namespace else "in all namespaces"


async def missing(kube: Kube, rights: Sequence[PolicyRule], namespace: str) -> list[PolicyRule]:
    asked = (kube.allowed(right.verb, right.kind, namespace, right.subresource) for right in rights)
    return [right for right, allowed in zip(rights, await asyncio.gather(*asked), strict=True) if not allowed]


def refusal(lacking: Sequence[PolicyRule], namespace: str) -> UserError:
    shown = ", ".join(map(str, lacking[:4])) + (f" and {len(lacking) - 4} more" if len(lacking) > 4 else "")
    narrow = "" if namespace else ", or name namespaces with -n"
    return UserError(
        f"this account may not {shown} {where(namespace)}; grant that (`rayledger doctor` lists all){narrow}"
    )


async def require(kube: Kube, rights: Sequence[PolicyRule], namespaces: Sequence[str]) -> None:
    """One usable namespace is enough: a deleted one takes its Roles along, and must not stop work in the others."""
    places = namespaces or [""]
    lacking = await asyncio.gather(*(missing(kube, rights, namespace) for namespace in places))
    if all(lacking):
        raise refusal(lacking[0], places[0])
