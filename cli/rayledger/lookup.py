"""Finds the objects that KIND/NAME stands for."""

from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING

from rayledger import options
from rayledger.history import LedgerReader
from rayledger.terminal import plain
from rayledger_query.ledger import ObjectQuery, RecordedObject
from rayledger_runtime.errors import UserError

if TYPE_CHECKING:
    from rayledger_query.incident_evidence import IncidentEvidence

KINDS = (
    *("RayService", "RayCluster", "RayJob", "RayCronJob", "Pod", "Service", "EndpointSlice", "Job", "Event", "Node"),
    *("CustomResourceDefinition", "Lease", "Deployment", "Ingress", "PodDisruptionBudget", "Namespace"),
)
SHORT_NAMES = {
    "po": "Pod",
    "svc": "Service",
    "ev": "Event",
    "no": "Node",
    "ns": "Namespace",
    "crd": "CustomResourceDefinition",
    "crds": "CustomResourceDefinition",
    "deploy": "Deployment",
    "ing": "Ingress",
    "pdb": "PodDisruptionBudget",
}
SPELLINGS = SHORT_NAMES | {kind.lower() + end: kind for kind in KINDS for end in ("", "es" if kind[-1] == "s" else "s")}
MOST_NAMES_COMPARED = 5000


def parse_target(words: list[str]) -> tuple[str, str]:
    """`KIND/NAME` or `KIND NAME`. A kind that is not listed here must be spelt as its objects spell it."""
    kind, _, name = "/".join(words).partition("/")
    if not kind or not name or "/" in name or not (kind + name).isprintable():
        raise UserError(f"{' '.join(words)!r} does not name an object; write KIND/NAME, such as rayservice/chat")
    kind = kind.partition(".")[0]
    return SPELLINGS.get(kind.lower(), kind), name


def find(
    history: LedgerReader,
    words: list[str],
    namespace: str | None,
    everywhere: bool,
    context: str | None,
    uid: str | None,
) -> list[RecordedObject]:
    """Every object that has had the name in one namespace, oldest first."""
    kind, name = parse_target(words)
    named = sorted(history.objects(ObjectQuery(kind=kind, name=name)), key=lambda each: each.first_seen)
    if not named:
        raise UserError(plain(_unknown(history, kind, name)))
    label, homes = named[0].ref, sorted({each.namespace for each in named})
    found = named
    if wanted := options.namespaces(namespace, everywhere):
        found = [each for each in named if each.namespace in ("", *wanted)]
    if not found:
        raise UserError(plain(f"the ledger has no {label} in {namespace}; it has one in {', '.join(homes)}"))
    if uid:
        uids = ", ".join(each.uid for each in found[-10:])
        if not (found := [each for each in found if each.uid.startswith(uid)]):
            raise UserError(plain(f"no {label} has had the UID {uid}; these have: {uids}"))
    if len(homes := sorted({each.namespace for each in found})) > 1:
        home = None if everywhere else default_namespace(context)
        if home not in homes:
            raise UserError(plain(f"{label} is in several namespaces; pass one of {', '.join(homes)} as -n"))
        found = [each for each in found if each.namespace == home]
    return found


def find_case(history: LedgerReader, id: str) -> "IncidentEvidence":
    """The incident with that id, or the only one whose id starts so."""
    from rayledger_query.incident_evidence import cases  # Most commands never need it.

    known, id = cases(history.source), id.strip().lower()
    matches = [known[id]] if id in known else [case for each, case in known.items() if id and each.startswith(id)]
    if len(matches) == 1:
        return matches[0]
    listed = [f"{case.incident.id} ({case.incident.kind}, {case.incident.owner})" for case in matches or known.values()]
    problem = f"several incidents' ids start with {id!r}" if matches else f"the ledger has no incident {id!r}"
    advice = f"the latest are {', '.join(reversed(listed[-3:]))}" if listed else "it has none at all"
    raise UserError(plain(f"{problem}; {advice}"))


def _unknown(history: LedgerReader, kind: str, name: str) -> str:
    missing = f"the ledger has no {kind.lower()}/{name}"
    if namesakes := {str(each.ref) for each in islice(history.objects(ObjectQuery(name=name)), 20)}:
        return f"{missing}; did you mean {' or '.join(sorted(namesakes))}?"
    names = sorted({each.name for each in islice(history.objects(ObjectQuery(kind=kind)), MOST_NAMES_COMPARED)})
    if near := get_close_matches(name, names) or [each for each in names if name in each][:3]:
        return f"{missing}; did you mean {' or '.join(near)}?"
    if names:
        return f"{missing}; it has {', '.join(names[:5])}{' and more' if len(names) > 5 else ''}"
    if kind not in KINDS and (near := get_close_matches(kind.lower(), SPELLINGS, 1)):
        return f"{missing}; did you mean the kind {near[0]}?"
    return f"{missing}, nor any other {kind}; check that rayledger watches its namespace"


def default_namespace(context: str | None) -> str | None:
    """The namespace that the kubeconfig's context names. No cluster is contacted."""
    from rayledger_runtime.kubeconfig import Kubeconfig  # Most commands never need it.

    if context:
        return Kubeconfig.from_environment().context(context).namespace or "default"
    with suppress(UserError):
        kubeconfig = Kubeconfig.from_environment()
        return kubeconfig.context(kubeconfig.current_context).namespace or "default"
    return None
