"""Finds the decision by which rayledger deleted a cluster for being idle."""

from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.state import idleness
from rayledger_proto.actions import Delete
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.incidents import Claim
from rayledger_query.ledger import EventQuery, RecordedObject
from rayledger_query.reader import LedgerReader

FINALIZED_WITHIN = timedelta(hours=1)


def deletion_for_idleness(reader: LedgerReader, obj: RecordedObject) -> Iterator[Claim]:
    if obj.ref.kind != "RayCluster" or obj.gone_at is None:
        return
    events = list(reader.events(EventQuery(uid=obj.uid, since=obj.gone_at - FINALIZED_WITHIN)))
    acts = (each.event.data for each in events if isinstance(each.event.data, Acted))
    outcomes = {(each.decision, each.index): each.outcome for each in acts}
    for stored in reversed(events):
        for index, action in enumerate(stored.event.data.actions if isinstance(stored.event.data, Decided) else ()):
            if isinstance(action, Delete) and action.lane == idleness.LANE and action.targets[0].uid == obj.uid:
                outcome = outcomes.get((stored.event.id, index), "unknown")
                if outcome == "done":
                    yield seen(f"rayledger deleted it because {action.because}.", stored)
                elif outcome == "unknown":
                    yield inferred(f"rayledger had decided to delete it because {action.because}.", stored)
                else:
                    continue
                return
