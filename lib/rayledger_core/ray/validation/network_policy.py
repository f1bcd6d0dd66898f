"""Rules for `networkPolicy`."""

import ipaddress
import re
from dataclasses import replace

import orjson

from rayledger_core.kube import nested
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.network_policy import DIRECTIONS, NAMESPACE_NAME, PEERS, NetworkPolicySpec
from rayledger_core.ray.validation import shapes
from rayledger_core.ray.validation.problems import Problems, invalid
from rayledger_core.ray.validation.shapes import STRING, ListOf, MapOf, Record, Scalar, integer, one_of
from rayledger_proto.base import Json
from rayledger_proto.subjects import DNS_LABEL


def _is_range(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return "/" in text


_NUMBER = integer(1, 65535)
_PORT_NAME = re.compile(r"(?=.*[a-z])(?=.{1,15}$)[a-z0-9]+(?:-[a-z0-9]+)*")
_PORT = Record(
    {
        "protocol": one_of("TCP", "UDP", "SCTP"),
        "port": Scalar(
            "a number from 1 to 65535, without quotes, or the name of a port",
            lambda value: bool(_PORT_NAME.fullmatch(value)) if isinstance(value, str) else _NUMBER.accepts(value),
        ),
        "endPort": _NUMBER,
    }
)
_REQUIREMENT = Record(
    {"key": STRING, "operator": one_of("In", "NotIn", "Exists", "DoesNotExist"), "values": ListOf(STRING)},
    required=("key", "operator"),
)
_SELECTOR = Record({"matchLabels": MapOf(STRING), "matchExpressions": ListOf(_REQUIREMENT)})
_RANGE = shapes.text("a range of addresses, such as 10.0.0.0/16", _is_range)
_BLOCK = Record({"cidr": _RANGE, "except": ListOf(_RANGE)}, required=("cidr",))
_PEER = Record({"podSelector": _SELECTOR, "namespaceSelector": _SELECTOR, "ipBlock": _BLOCK})


def check(spec: ClusterSpec, path: str) -> Problems:
    if (asked := NetworkPolicySpec.of(spec)) is None:
        return
    for group in spec.groups:
        if not DNS_LABEL.fullmatch(group.name):
            message = "must be lower-case letters, digits and '-', since it is part of a NetworkPolicy's name"
            yield invalid(f"{path}.workerGroupSpecs[{group.index}].groupName", message)
    path = f"{path}.networkPolicy"
    sections = {f"{path}.{role}": nested.mapping(asked, role) for role in ("head", "worker")}
    named = set()
    for index, entry in enumerate(nested.sequence(asked, "workerGroups")):
        sections[where := f"{path}.workerGroups[{index}]"] = entry
        if entry["groupName"] not in spec.groups_by_name:
            hint = shapes.suggestion(entry["groupName"], list(spec.groups_by_name))
            yield invalid(f"{where}.groupName", f"must name a group in workerGroupSpecs{hint}")
        elif entry["groupName"] in named:
            yield invalid(f"{where}.groupName", "names a group that an earlier entry has")
        named.add(entry["groupName"])
    for where, section in sections.items():
        for direction in DIRECTIONS:
            rules, field = nested.sequence(section, f"{direction}Rules"), f"{where}.{direction}Rules"
            if rules and not asked.denies(direction):
                yield invalid(field, f"cannot be set while the mode leaves {direction} open")
            for index, rule in enumerate(rules):
                yield from _rule(rule, PEERS[direction], f"{field}[{index}]")


def _rule(rule: Json, peers: str, path: str) -> Problems:
    yield from _strictly(rule, Record({peers: ListOf(shapes.OBJECT), "ports": ListOf(_PORT)}), path)
    for index, peer in enumerate(nested.sequence(rule, peers)):
        yield from _peer(peer, f"{path}.{peers}[{index}]") if isinstance(peer, dict) else ()
    for index, port in enumerate(nested.sequence(rule, "ports")):
        first, last = nested.optional_integer(port, "port"), nested.optional_integer(port, "endPort")
        if last is not None and (first is None or first > last):
            yield invalid(f"{path}.ports[{index}].endPort", "needs a port that is a number, and no greater")


def prober_peers(value: object) -> list[Json]:
    """Reads the setting, from JSON text or a list. Raises ValueError for a peer that a tenant could pose as."""
    try:
        peers = nested.copied(orjson.loads(value) if isinstance(value, str) else value)
    except orjson.JSONDecodeError:
        raise ValueError("it is not valid JSON") from None
    if not isinstance(peers, list) or not all(isinstance(peer, dict) for peer in peers):
        raise ValueError('it must be a list of peers, such as [{"ipBlock": {"cidr": "10.0.0.1/32"}}]')
    for index, peer in enumerate(peers):
        if problem := next(_peer(peer, f"[{index}]"), None):
            raise ValueError(str(problem))
        if "ipBlock" not in peer and not nested.string(peer, "namespaceSelector", "matchLabels", NAMESPACE_NAME):
            raise ValueError(f"[{index}] must name its namespace by {NAMESPACE_NAME}, since anyone can label a pod")
    return peers


def _peer(peer: Json, path: str) -> Problems:
    yield from _strictly(peer, _PEER, path)
    if not peer:
        yield invalid(path, "must have podSelector, namespaceSelector or ipBlock")
    elif "ipBlock" in peer and peer.keys() & {"podSelector", "namespaceSelector"}:
        yield invalid(f"{path}.ipBlock", "cannot be used with a selector in one peer")


def _strictly(value: Json, shape: Record, path: str) -> Problems:
    """The API server drops a misspelt field, and a rule without its peers, ports or labels allows all."""
    return (replace(problem, level="invalid") for problem in shapes.check(value, shape, path))
