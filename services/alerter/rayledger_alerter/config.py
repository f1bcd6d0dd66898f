"""The receivers file's form. No message here quotes a value, since any of them may be a misplaced secret."""

import binascii
import os
import re
import ssl
from base64 import b64decode
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from rayledger_core.kube.durations import parse_duration
from rayledger_proto.incidents import Severity
from rayledger_proto.observations import KubeCluster
from rayledger_runtime.files import Unreadable, read_text

MOST_SECRET_BYTES = 1 << 20
LONGEST_DURATION = timedelta(days=7)
UNREAD = SecretStr("")
"""Stands for a secret that a dry run has no need of."""


def _duration(value: Any) -> timedelta:
    if not timedelta(0) <= (span := parse_duration(str(value), need_unit=True)) <= LONGEST_DURATION:
        raise ValueError("must be between 0s and 7d")
    return span


def _interval(value: timedelta) -> timedelta:
    if not timedelta(seconds=0.1) <= value <= timedelta(minutes=15):
        raise ValueError("must be between 100ms and 15m")
    return value


def _listed(value: Any) -> Any:
    if value is None:
        raise ValueError("is empty; give it a value, or remove it")
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> Any:
    """YAML reads `tier: 1` and `paged: true` as other things, but labels are always text."""
    return str(value).lower() if isinstance(value, bool | int) else value


def _secret(value: Any, info: ValidationInfo) -> SecretStr:
    match value:
        case str():
            text = value
        case {"env": str()} | {"file": str()} if len(value) == 1 and not (info.context or {}).get("secrets", True):
            return UNREAD
        case {"env": str(name)} if len(value) == 1:
            if (text := os.environ.get(name, "")) == "":
                raise ValueError("the environment variable that it names is not set")
        case {"file": str(name)} if len(value) == 1:
            text = _read(_beside(name, info))
        case _:
            raise ValueError("expected text, {env: NAME} or {file: PATH}")
    if not (text := text.strip()) or not text.isprintable():
        raise ValueError("must be one line of text, and not empty")
    if re.search(r"\$\{\w+\}|\{\{", text):
        raise ValueError("holds a placeholder that was not filled in; write {env: NAME} to read a variable")
    return SecretStr(text)


def _beside(name: str, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), Path(name).expanduser())


def _read(path: Path) -> str:
    try:
        return read_text(path, MOST_SECRET_BYTES)
    except Unreadable as error:
        raise ValueError(f"cannot read the file that it names ({error})") from None


def _link(text: str) -> str:
    try:
        url = URL(text)
        usable = url.scheme in ("http", "https") and url.host and url.port and not re.search(r"[\s<>|]", text)
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("expected a URL that begins with http:// or https://")
    return text


def _public_link(text: str) -> str:
    if URL(_link(text)).user is not None:
        raise ValueError("is shown in alerts, so it must hold no user or password")
    return text


def _address(secret: SecretStr) -> SecretStr:
    if secret != UNREAD:
        _link(secret.get_secret_value())
    return secret


def _signing_key(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("whsec_")
    try:
        size = len(b64decode(text + "=" * (-len(text) % 4), validate=True))
    except (binascii.Error, ValueError):
        size = 0
    if secret != UNREAD and not 24 <= size <= 64:
        raise ValueError("expected whsec_ and 24 to 64 bytes in base64; try: echo whsec_$(openssl rand -base64 32)")
    return secret


def _authorities(path: Path, info: ValidationInfo) -> Path:
    path = _beside(str(path), info)
    if (info.context or {}).get("secrets", True):
        try:
            ssl.create_default_context(cafile=path)
        except OSError:
            raise ValueError("expected a readable file of PEM certificates") from None
    return path


def _shaped(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


Listed = BeforeValidator(_listed)
Some = Field(min_length=1)
Duration = Annotated[timedelta, BeforeValidator(_duration)]
Interval = Annotated[Duration, AfterValidator(_interval)]
Text = Annotated[str, BeforeValidator(_text)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Address = Annotated[Secret, AfterValidator(_address)]
Link = Annotated[str, AfterValidator(_public_link)]
Name = Annotated[Text, _shaped(r"[A-Za-z0-9][\w-]{0,62}", "up to 63 letters, digits, hyphens and underscores")]
LabelKey = Annotated[str, _shaped(r"([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*", "a Kubernetes label's key")]
LabelValue = Annotated[Text, _shaped(r"[A-Za-z0-9_.*?-]*", "a label's value, or a list of them; * is a wildcard")]
Namespace = Annotated[Text, _shaped(r"[a-z0-9*?-]*", "a namespace, or a list of them; * is a wildcard")]
Kind = Annotated[str, _shaped(r"[A-Za-z*?]+", "an incident's kind, or a list of them; * is a wildcard")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Endpoint(Section):
    timeout: Interval = timedelta(seconds=15)
    token: Secret | None = None
    ca_file: Annotated[Path, AfterValidator(_authorities)] | None = None


class Named(Endpoint):
    name: Name
    logs: bool = False
    """Whether its alerts quote what workloads printed."""


class Alertmanager(Named):
    type: Literal["alertmanager"]
    url: Annotated[list[Address], Some, Listed]
    resend: Interval = timedelta(seconds=30)
    linger: Duration = timedelta(minutes=1)


class Webhook(Named):
    type: Literal["webhook"]
    url: Address
    secret: Annotated[list[Annotated[Secret, AfterValidator(_signing_key)]], Some, Listed]


class Slack(Named):
    type: Literal["slack"]
    url: Address


Receiver = Alertmanager | Webhook | Slack


class Route(Section):
    to: Annotated[list[Name], Listed]
    severity: Annotated[list[Severity], Some, Listed] = ["critical", "warning"]
    namespace: Annotated[list[Namespace], Some, Listed] = ["*"]
    kind: Annotated[list[Kind], Some, Listed] = ["*"]
    labels: dict[LabelKey, Annotated[list[LabelValue], Some, Listed]] = {}
    stop: bool = False

    @model_validator(mode="before")
    @classmethod
    def _mute_everything(cls, fields: Any) -> Any:
        """Or a later route for `info` would still send what this one is there to mute."""
        mutes = isinstance(fields, dict) and fields.get("to") == []
        return {"severity": list(get_args(Severity))} | fields if mutes else fields


class Heartbeat(Endpoint):
    url: Address | None = None
    to: Annotated[list[Name], Listed] = []
    every: Interval = timedelta(minutes=1)


class Config(Section):
    cluster: Annotated[Text, _shaped(r"[\w.:/@ -]{1,120}", "a short name, such as prod-eu")] = ""
    receivers: list[Annotated[Receiver, Field(discriminator="type")]] = []
    routes: Annotated[list[Route], Some, Listed] = []
    copy_labels: Annotated[list[LabelKey], Listed] = []
    server: Link | None = None
    runbook: Link | None = None
    wait: Duration = timedelta(seconds=5)
    settle: Duration = timedelta(minutes=1)
    heartbeat: Heartbeat | None = None

    def sends_logs(self, receiver: str | None = None) -> bool:
        """To that receiver, or to any."""
        return any(each.logs for each in self.receivers if receiver in (None, each.name))

    def naming(self, cluster: KubeCluster | None, installation: str) -> Self:
        """With the best name there is for the cluster, unless it has been given one."""
        chosen = "" if installation == "default" else installation
        names = (self.cluster, cluster and cluster.name, chosen, cluster and str(cluster), installation)
        return self.model_copy(update={"cluster": next(filter(None, names))})
