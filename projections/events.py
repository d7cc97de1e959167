"""Events as users see them, and an index of them by type, which the log itself lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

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
    # This runs for every event, and SQLAlchemy's own binding would triple its cost.
    rows = [(record.event.type, record.position) for record in records]
    connection.exec_driver_sql("INSERT INTO event_types VALUES (?, ?)", rows)


EVENT_TYPES = Projection("event types", event_types.metadata, (Event,), _apply)
