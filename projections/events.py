"""Events as users see them, and an index of them by type, which the log itself lacks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import Column, Connection, Integer, MetaData, Table, Text

from wakelog.kernel.events.base import Event, Json, Record, moment
from wakelog.projections.views import Projection

_SHOWN_ONLY_IF_SET = ("sources", "blobs")


@dataclass(frozen=True)
class EventView:
    position: int
    session: str | None
    type: str
    at: datetime
    cause: int | None
    data: Json


def view_of(record: Record[Event]) -> EventView:
    data = record.event.model_dump(mode="json", by_alias=True)
    for name in _SHOWN_ONLY_IF_SET:
        if not data[name]:
            del data[name]
    if record.erased:
        data["erased"] = True
    return EventView(
        record.position, record.session, record.event.type, moment(record.at), record.cause or None, data
    )


event_types = Table(
    "event_types",
    MetaData(),
    Column("type", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    sqlite_with_rowid=False,
)


def _apply(connection: Connection, records: Sequence[Record[Any]]) -> None:
    positions: defaultdict[type[Event], list[int]] = defaultdict(list)
    for record in records:
        positions[type(record.event)].append(record.position)
    # A statement for each type, not each event: every row would hand the interpreter's lock back and forth.
    rows = [(kind.type, orjson.dumps(own).decode()) for kind, own in positions.items()]
    connection.exec_driver_sql("INSERT INTO event_types SELECT ?, value FROM json_each(?)", rows)


EVENT_TYPES = Projection("event types", event_types.metadata, (Event,), _apply)
