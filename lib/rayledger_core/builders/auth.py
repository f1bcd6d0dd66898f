"""Token authentication. Ray 2.61 will not start without a token unless it is told that authentication is off."""

from enum import Enum, auto

from rayledger_core.builders import containers, metadata
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, GroupSpec
from rayledger_proto.base import Json

KEY = "auth_token"
_TOKEN_FOLDER = "/var/run/secrets/rayledger.io/token"
_ACCOUNT_FOLDER = "/var/run/secrets/ray.io/serviceaccount"


class _Auth(Enum):
    TOKEN = auto()
    KUBERNETES = auto()
    DISABLED = auto()
    MANUAL = auto()
    """The templates set Ray's variables themselves."""
    UNSTATED = auto()
    """The manifest does not say. Ray's own default applies, and a token is there for the releases that need one."""


def _auth(spec: ClusterSpec) -> _Auth:
    options = spec.auth_options
    if options.get("mode") == "token":
        return _Auth.KUBERNETES if options.get("enableK8sTokenAuth") else _Auth.TOKEN
    if options.get("mode") == "disabled":
        return _Auth.DISABLED
    # Only the head's variables count: a worker whose settings differ from them could not join in any case.
    variables = spec.head.ray_container.env
    return _Auth.MANUAL if any(name.startswith("RAY_AUTH_") for name in variables) else _Auth.UNSTATED


def is_asked_for(spec: ClusterSpec) -> bool:
    """Whether the manifest turns authentication on, or sets it up itself."""
    return _auth(spec) not in (_Auth.DISABLED, _Auth.UNSTATED)


def token_secret(cluster: Json) -> Json | None:
    """The Secret to generate, with the token left for the caller to fill in."""
    spec = ClusterSpec.at(cluster, "spec")
    if _auth(spec) not in (_Auth.TOKEN, _Auth.UNSTATED) or nested.string(spec.auth_options, "secretName"):
        return None
    secret = metadata.child(cluster, "Secret", names.token_secret(cluster), {labels.CLUSTER: names.of(cluster)})
    return secret | {"type": "Opaque"}


def configure(cluster: Json, pod: Json, container: Json) -> None:
    """Lets a container that talks to GCS authenticate. What the container sets itself wins."""
    match _auth(ClusterSpec.at(cluster, "spec")):
        case _Auth.TOKEN:
            containers.default_env(container, [*containers.variables(RAY_AUTH_MODE="token"), _token_variable(cluster)])
        case _Auth.KUBERNETES:
            variables = containers.variables(RAY_AUTH_MODE="token", RAY_ENABLE_K8S_TOKEN_AUTH="true")
            containers.default_env(container, variables)
            volume = {"name": "ray-token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
            containers.mount(pod, container, volume, _ACCOUNT_FOLDER, readOnly=True)
        case _Auth.DISABLED:
            containers.default_env(container, containers.variables(RAY_AUTH_MODE="disabled"))
        case _Auth.UNSTATED:
            _offer_token(cluster, pod, container)


def share_with_sidecar(group_spec: GroupSpec, sidecar: Json) -> None:
    """Passes on the settings that the user wrote for Ray's container, without which Ray would refuse the sidecar."""
    own = group_spec.ray_container.env
    containers.default_env(sidecar, [nested.copied(own[n]) for n in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN") if n in own])


def _offer_token(cluster: Json, pod: Json, container: Json) -> None:
    # Optional, because an unrelated Secret may have the cluster's name, and that must not stop a Ray that needs none.
    if not container.get("envFrom"):
        containers.default_env(container, [_token_variable(cluster, optional=True)])
        return
    # A variable of ours would override a token that arrives by `envFrom`. Ray gives a file lower priority.
    volume = {"name": "rayledger-token", "secret": {"secretName": names.token_secret(cluster), "optional": True}}
    containers.mount(pod, container, volume, _TOKEN_FOLDER, readOnly=True)
    containers.default_env(container, containers.variables(RAY_AUTH_TOKEN_PATH=f"{_TOKEN_FOLDER}/{KEY}"))


def _token_variable(cluster: Json, **options: bool) -> Json:
    source = {"name": names.token_secret(cluster), "key": KEY, **options}
    return {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": source}}
