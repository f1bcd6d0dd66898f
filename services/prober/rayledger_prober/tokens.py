"""Finds the token that a pod's Ray container was started with."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from rayledger_core.kube import nested
from rayledger_core.ray import names
from rayledger_core.ray.pod_specs import main_container
from rayledger_proto.base import Json
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.secret_reader import may_read_secrets
from rayledger_runtime.settings import Settings

VARIABLE = "RAY_AUTH_TOKEN"
PATH_VARIABLE = "RAY_AUTH_TOKEN_PATH"


@dataclass(frozen=True)
class Token:
    value: str = field(default="", repr=False)
    problem: str = ""
    """Why there is no value."""


class SecretKey(NamedTuple):
    secret: str
    key: str


async def find_token(kube: Kube, settings: Settings, pod: Json) -> Token:
    if not may_read_secrets(settings):
        return Token(problem="tokens are not read without --read-tokens")
    container = main_container(pod)
    if literal := nested.string(nested.env(container), VARIABLE, "value"):
        return _usable(literal)
    problem = f"the head's container gets no {VARIABLE} from a value or a Secret"
    # With no name, the request would be for every Secret of the namespace.
    for source in (each for each in _sources(pod, container) if each.secret):
        try:
            secret = await kube.get("Secret", names.namespace(pod), source.secret)
        except (ApiError, ValueError) as error:
            forbidden = isinstance(error, ApiError) and error.status == 403
            problem = f"{'this account may not' if forbidden else 'could not'} get the Secret {source.secret}"
            continue
        if encoded := nested.string(secret, "data", source.key):
            return _usable(base64.b64decode(encoded).decode(errors="replace"))
    return Token(problem=problem)


def _usable(text: str) -> Token:
    value = text.strip()
    return Token(value) if value.isascii() and value.isprintable() else Token(problem="the token is not plain text")


def _sources(pod: Json, container: Json) -> Iterator[SecretKey]:
    """The Secret keys that may hold the token, in the order of precedence that Kubernetes and Ray give them."""
    env = nested.env(container)
    if reference := nested.mapping(env, VARIABLE, "valueFrom", "secretKeyRef"):
        yield SecretKey(nested.string(reference, "name"), nested.string(reference, "key"))
    for entry in reversed(nested.sequence(container, "envFrom")):
        name, prefix = nested.string(entry, "secretRef", "name"), nested.string(entry, "prefix")
        if name and VARIABLE.startswith(prefix):
            yield SecretKey(name, VARIABLE.removeprefix(prefix))
    if path := nested.string(env, PATH_VARIABLE, "value"):
        yield from _mounted_at(PurePosixPath(path), pod, container)


def _mounted_at(path: PurePosixPath, pod: Json, container: Json) -> Iterator[SecretKey]:
    volumes = {volume["name"]: nested.mapping(volume, "secret") for volume in nested.sequence(pod, "spec", "volumes")}
    for mount in nested.sequence(container, "volumeMounts"):
        if (volume := volumes.get(mount["name"])) and path.is_relative_to(mount["mountPath"]):
            file = str(nested.string(mount, "subPath") / path.relative_to(mount["mountPath"]))
            keys = {item["path"]: item["key"] for item in nested.sequence(volume, "items")}
            yield SecretKey(nested.string(volume, "secretName"), keys.get(file, file))
