"""Records operator conflicts in an annotation on the Lease, which outlasts both its holder and NATS."""

import structlog
from pydantic import TypeAdapter, ValidationError

from rayledger_proto.policy import Rival
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_runtime.lease import Lease

log = structlog.get_logger()

ANNOTATION = "rayledger.io/stood-down"
MOST_KEPT = 250
"""An object's annotations may take 256 KiB."""
_CONFLICTS = TypeAdapter(list[Rival])


class StandDowns:
    """The conflicts in one Lease. `namespace` is the one that it covers, or empty for all."""

    def __init__(self, lease: Lease, conflicts: OperatorConflicts, namespace: str) -> None:
        self._lease, self._conflicts, self._namespace = lease, conflicts, namespace
        self._before_start: list[Rival] | None = None
        self._recorded: set[Rival] = set()
        """Every conflict that has ever been seen in the Lease."""

    def read_lease(self) -> None:
        """Call this after each read or write of the Lease."""
        recorded = self._in_lease()
        self._recorded.update(recorded)
        if self._before_start is None:
            self._before_start = recorded

    def inherit(self) -> None:
        """Takes over the previous holder's conflicts. Call this before taking the Lease from someone else.

        A restart ends a stand-down: the last holder was stopped, and so gave the Lease up, and this process started
        after the stand-down began. A holder that crashed or froze was not restarted on purpose.
        """
        found, lease, recorded = self._conflicts.found, self._lease, self._in_lease()
        ended = (self._before_start or []) if lease.exists and not lease.holder else []
        for conflict in self._recorded if lease.exists else ():
            if found.get(conflict.owner.namespace) == conflict:
                del found[conflict.owner.namespace]
        for conflict in recorded:
            if conflict in ended:
                log.info("the restart ends a stand-down", namespace=conflict.owner.namespace)
            else:
                log.warning("staying stood down, as the last leader was", namespace=conflict.owner.namespace)
                found.setdefault(conflict.owner.namespace, conflict)

    def annotations(self) -> dict[str, str]:
        """The annotations to write to the Lease."""
        others = {key: value for key, value in self._lease.annotations.items() if key != ANNOTATION}
        own = list(filter(self._covers, self._conflicts.found.values()))[:MOST_KEPT]
        return others | ({ANNOTATION: _CONFLICTS.dump_json(own).decode()} if own else {})

    def _in_lease(self) -> list[Rival]:
        try:
            return list(filter(self._covers, _CONFLICTS.validate_json(self._lease.annotations.get(ANNOTATION, "[]"))))
        except ValidationError:
            if self._before_start is None:
                log.warning("ignoring an annotation that cannot be read", lease=str(self._lease), annotation=ANNOTATION)
            return []

    def _covers(self, conflict: Rival) -> bool:
        """The right to write one namespace's Lease must not affect another namespace."""
        return self._namespace in ("", conflict.owner.namespace)
