"""Whether the kinds that only some manifests need can be seen, which takes a CRD and the right to watch it."""

from http import HTTPStatus

from rayledger_core.ray.kinds import KINDS
from rayledger_core.state.view import View


def why_unseen(view: View, namespace: str, *kinds: str) -> str:
    """Empty if all of them are watched in that namespace."""
    for kind in kinds:
        if not view.covers(kind, namespace):
            return view.unseen_in(namespace).get(kind, f"{KINDS[kind].resource} are not watched")
    return ""


def is_absent(view: View, kind: str) -> bool:
    """Whether the cluster is known to lack its CRD. An account without the right cannot tell."""
    return view.refusal_of(kind) == HTTPStatus.NOT_FOUND


def is_failing(view: View, kind: str) -> bool:
    """Whether the cluster has the kind, but fails to serve it for now."""
    return view.refusal_of(kind) not in (None, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


def reason_unseen(view: View, kind: str) -> str:
    """For a condition or an Event."""
    return "MissingCRD" if is_absent(view, kind) else "APIUnavailable" if is_failing(view, kind) else "MissingRight"
