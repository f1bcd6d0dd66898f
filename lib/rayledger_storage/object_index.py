"""The index of objects: each UID's name, parent and deletion. It is derived from the events, and may be updated."""

from sqlalchemy import Connection, and_, case, true, update
from sqlalchemy.dialects import postgresql, sqlite

from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_storage.tables import key, objects, to_micros

PRESENT = {"gone_at": None, "gone_position": None, "gone_how": None}


class ObjectIndex:
    """Collects what events say about objects, to write each object once."""

    def __init__(self, connection: Connection, installation: str) -> None:
        self._connection = connection
        self._installation = installation
        self._rows: dict[str, Json] = {}

    def apply(self, number: int, stored: Stored) -> None:
        data = stored.event.data
        if data.about is None or not data.about.uid:
            return
        if (row := self._rows.get(data.about.uid)) is None:
            row = self._rows[data.about.uid] = {
                "installation": self._installation,
                "uid": key(data.about.uid),
                "kind": key(data.about.kind),
                "namespace": key(data.about.namespace),
                "name": key(data.about.name),
                "parent_uid": "",
                "first_seen": to_micros(stored.event.time),
                "observed": 0,
                **PRESENT,
            }
        # An orphan stays in the history of the parent that it had.
        row["parent_uid"] = key(data.parent_uid) or row["parent_uid"]
        if isinstance(data, ObjectObserved):
            row.update(_gone(stored, "deleted") if data.change == "deleted" else PRESENT, observed=number)

    def flush(self) -> None:
        if not self._rows:
            return
        is_sqlite = self._connection.dialect.name == "sqlite"
        insert = sqlite.insert(objects) if is_sqlite else postgresql.insert(objects)
        new = insert.excluded
        changes = {
            name: case((new.observed > objects.c.observed, new[name]), else_=objects.c[name])
            for name in ("observed", *PRESENT)
        }
        changes["parent_uid"] = case((new.parent_uid != "", new.parent_uid), else_=objects.c.parent_uid)
        upsert = insert.on_conflict_do_update(index_elements=["installation", "uid"], set_=changes)
        self._connection.execute(upsert, list(self._rows.values()))
        self._rows.clear()

    def close_snapshot(self, began_number: int, began: SnapshotBegan, ended: SnapshotEnded, end: Stored) -> None:
        """Marks as gone the objects that a complete snapshot could have listed, and did not."""
        self.flush()
        missing = update(objects).where(
            objects.c.installation == self._installation,
            objects.c.gone_at.is_(None),
            objects.c.observed < began_number,
            objects.c.kind.not_in([key(kind) for kind in ended.unseen]),
        )
        if ended.lost_namespaces:
            missing = missing.where(objects.c.namespace.not_in(list(map(key, ended.lost_namespaces))))
        for namespace, kinds in ended.unseen_in.items():
            in_namespace = objects.c.namespace == key(namespace) if namespace else true()
            missing = missing.where(~and_(in_namespace, objects.c.kind.in_(list(map(key, kinds)))))
        if began.namespaces:
            missing = missing.where(objects.c.namespace.in_(["", *map(key, began.namespaces)]))
        self._connection.execute(missing.values(_gone(end, "missing")))


def _gone(stored: Stored, how: str) -> Json:
    return {"gone_at": to_micros(stored.event.time), "gone_position": str(stored.position), "gone_how": how}
