"""The schema of the receivers file. No error message quotes a value, since any value may be a misplaced secret."""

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
from rayledger_runtime.files import UnreadableFile, read_text

MAX_SECRET_BYTES = 1 << 20
MAX_DURATION = timedelta(days=7)
UNREAD = SecretStr("")
"""Stands in for a secret that a dry run does not read."""


def _duration(value: Any) -> timedelta:
    if not timedelta(0) <= (span := parse_duration(str(value), need_unit=True)) <= MAX_DURATION:
        raise ValueError("must be between 0s and 7d")
    return span


def _interval(value: timedelta) -> timedelta:
    if not timedelta(seconds=0.1) <= value <= timedelta(minutes=15):
        raise ValueError("must be between 100ms and 15m")
    return value


def _as_list(value: Any) -> Any:
    if value is None:
        raise ValueError("is empty; give it a value, or remove it")
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> Any:
    """YAML reads `tier: 1` as a number and `paged: true` as a boolean, but labels are always text."""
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
            try:
                text = read_text(_relative_to_file(name, info), MAX_SECRET_BYTES)
            except UnreadableFile as error:
                raise ValueError(f"cannot read the file that it names ({error})") from None
        case _:
            raise ValueError("expected text, {env: NAME} or {file: PATH}")
    if not (text := text.strip()) or not text.isprintable():
        raise ValueError("must be one line of text, and not empty")
    if re.search(r"\$\{\w+\}|\{\{", text):
        raise ValueError("holds a placeholder that was not filled in; write {env: NAME} to read a variable")
    return SecretStr(text)


def _relative_to_file(name: str, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), Path(name).expanduser())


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
    return secret if secret == UNREAD else SecretStr(_link(secret.get_secret_value()))


def _signing_key(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("whsec_")
    try:
        size = len(b64decode(text + "=" * (-len(text) % 4), validate=True))
    except ValueError:
        size = 0
    if secret != UNREAD and not 24 <= size <= 64:
        raise ValueError("expected whsec_ and 24 to 64 bytes in base64; try: echo whsec_$(openssl rand -base64 32)")
    return secret


def _ca_file(path: Path, info: ValidationInfo) -> Path:
    path = _relative_to_file(str(path), info)
    if (info.context or {}).get("secrets", True):
        try:
            ssl.create_default_context(cafile=path)
        except OSError:
            raise ValueError("expected a readable file of PEM certificates") from None
    return path


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


OneOrList = BeforeValidator(_as_list)
NotEmpty = Field(min_length=1)
Duration = Annotated[timedelta, BeforeValidator(_duration)]
Interval = Annotated[Duration, AfterValidator(_interval)]
Text = Annotated[str, BeforeValidator(_text)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Address = Annotated[Secret, AfterValidator(_address)]
Link = Annotated[str, AfterValidator(_public_link)]
Name = Annotated[Text, _matching(r"[A-Za-z0-9][\w-]{0,62}", "up to 63 letters, digits, hyphens and underscores")]
LabelKey = Annotated[str, _matching(r"([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*", "a Kubernetes label's key")]
LabelValue = Annotated[Text, _matching(r"[A-Za-z0-9_.*?-]*", "a label's value, or a list of them; * is a wildcard")]
Namespace = Annotated[Text, _matching(r"[a-z0-9*?-]*", "a namespace, or a list of them; * is a wildcard")]
Kind = Annotated[str, _matching(r"[A-Za-z*?]+", "an incident's kind, or a list of them; * is a wildcard")]


class ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class EndpointConfig(ConfigSection):
    timeout: Interval = timedelta(seconds=15)
    token: Secret | None = None
    ca_file: Annotated[Path, AfterValidator(_ca_file)] | None = None


class BaseReceiverConfig(EndpointConfig):
    name: Name
    logs: bool = False
    """Whether its alerts quote what workloads printed."""


class AlertmanagerConfig(BaseReceiverConfig):
    type: Literal["alertmanager"]
    url: Annotated[list[Address], NotEmpty, OneOrList]
    resend: Interval = timedelta(seconds=30)
    linger: Duration = timedelta(minutes=1)


class WebhookConfig(BaseReceiverConfig):
    type: Literal["webhook"]
    url: Address
    secret: Annotated[list[Annotated[Secret, AfterValidator(_signing_key)]], NotEmpty, OneOrList]


class SlackConfig(BaseReceiverConfig):
    type: Literal["slack"]
    url: Address


ReceiverConfig = AlertmanagerConfig | WebhookConfig | SlackConfig


class Route(ConfigSection):
    to: Annotated[list[Name], OneOrList]
    severity: Annotated[list[Severity], NotEmpty, OneOrList] = ["critical", "warning"]
    namespace: Annotated[list[Namespace], NotEmpty, OneOrList] = ["*"]
    kind: Annotated[list[Kind], NotEmpty, OneOrList] = ["*"]
    labels: dict[LabelKey, Annotated[list[LabelValue], NotEmpty, OneOrList]] = {}
    stop: bool = False

    @model_validator(mode="before")
    @classmethod
    def _mute_everything(cls, fields: Any) -> Any:
        """A muting route defaults to all severities. Otherwise a later route for `info` would still send them."""
        mutes = isinstance(fields, dict) and fields.get("to") == []
        return {"severity": list(get_args(Severity))} | fields if mutes else fields


class HeartbeatConfig(EndpointConfig):
    url: Address | None = None
    to: Annotated[list[Name], OneOrList] = []
    every: Interval = timedelta(minutes=1)


class Config(ConfigSection):
    cluster: Annotated[Text, _matching(r"[\w.:/@ -]{1,120}", "a short name, such as prod-eu")] = ""
    receivers: list[Annotated[ReceiverConfig, Field(discriminator="type")]] = []
    routes: Annotated[list[Route], NotEmpty, OneOrList] = []
    copy_labels: Annotated[list[LabelKey], OneOrList] = []
    server: Link | None = None
    runbook: Link | None = None
    wait: Duration = timedelta(seconds=5)
    settle: Duration = timedelta(minutes=1)
    heartbeat: HeartbeatConfig | None = None

    def sends_logs(self, receiver: str | None = None) -> bool:
        """Whether that receiver, or by default any receiver, gets log data."""
        return any(each.logs for each in self.receivers if receiver in (None, each.name))

    def with_cluster_name(self, cluster: KubeCluster | None, installation: str) -> Self:
        """A copy in which `cluster` is set: to the configured name, or else to the best one that is known."""
        chosen = "" if installation == "default" else installation
        names = (self.cluster, cluster and cluster.name, chosen, cluster and str(cluster), installation)
        return self.model_copy(update={"cluster": next(filter(None, names))})
