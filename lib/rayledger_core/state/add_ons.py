"""Whether the kinds that only some manifests need can be seen, which takes a CRD and the right to watch it."""

from rayledger_core.ray.kinds import KINDS
from rayledger_core.state.view import View


def why_unseen(view: View, namespace: str, *kinds: str) -> str:
    """Empty if all of them are watched in that namespace."""
    for kind in kinds:
        if not view.covers(kind, namespace):
            return view.unseen_in(namespace).get(kind, f"{KINDS[kind].resource} are not watched")
    return ""
