"""Keeps stand-downs in the Lease, which outlasts both its holder and NATS."""

import structlog
from pydantic import TypeAdapter, ValidationError

from rayledger_proto.policy import Rival
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_runtime.lease import Lease

log = structlog.get_logger()

ANNOTATION = "rayledger.io/stood-down"
MOST_KEPT = 250
"""An object's annotations may take 256 KiB."""
_RIVALS = TypeAdapter(list[Rival])


class StandDowns:
    """Those of one Lease. `namespace` is the one that it covers, or empty for all."""

    def __init__(self, lease: Lease, rivals: OperatorConflicts, namespace: str) -> None:
        self._lease, self._rivals, self._namespace = lease, rivals, namespace
        self._before_start: list[Rival] | None = None
        self._recorded: set[Rival] = set()
        """Every one that the Lease was seen to hold."""

    def note(self) -> None:
        """Call it after each answer about the Lease."""
        recorded = self._in_lease()
        self._recorded.update(recorded)
        if self._before_start is None:
            self._before_start = recorded

    def inherit(self) -> None:
        """Call it before taking the Lease from somebody else.

        A restart ends a stand-down: the last holder was stopped, and so gave the Lease up, and this process started
        after the stand-down began. A holder that crashed or froze has said nothing of the kind.
        """
        found, lease, recorded = self._rivals.found, self._lease, self._in_lease()
        ended = (self._before_start or []) if lease.exists and not lease.holder else []
        for rival in self._recorded if lease.exists else ():
            if found.get(rival.owner.namespace) == rival:
                del found[rival.owner.namespace]
        for rival in recorded:
            if rival in ended:
                log.info("the restart ends a stand-down", namespace=rival.owner.namespace)
            else:
                log.warning("staying stood down, as the last leader was", namespace=rival.owner.namespace)
                found.setdefault(rival.owner.namespace, rival)

    def annotations(self) -> dict[str, str]:
        """What the Lease should bear."""
        others = {key: value for key, value in self._lease.annotations.items() if key != ANNOTATION}
        own = list(filter(self._covers, self._rivals.found.values()))[:MOST_KEPT]
        return others | ({ANNOTATION: _RIVALS.dump_json(own).decode()} if own else {})

    def _in_lease(self) -> list[Rival]:
        try:
            return list(filter(self._covers, _RIVALS.validate_json(self._lease.annotations.get(ANNOTATION, "[]"))))
        except ValidationError:
            if self._before_start is None:
                log.warning("ignoring an annotation that cannot be read", lease=str(self._lease), annotation=ANNOTATION)
            return []

    def _covers(self, rival: Rival) -> bool:
        """Whoever may write one namespace's Lease has no say in another."""
        return self._namespace in ("", rival.owner.namespace)
