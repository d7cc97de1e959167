"""When each request for approval was open, for questions about the past."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Connection, Index, Integer, MetaData, Table, Text, insert, select, update

from wakelog.kernel.events.base import Record, Resuming
from wakelog.kernel.events.gates import ApprovalRequested
from wakelog.kernel.log import Log
from wakelog.projections.views import Projection, Views

approvals = Table(
    "approvals",
    MetaData(),
    Column("position", Integer, primary_key=True),
    Column("session", Text),
    Column("key", Text),
    Column("closed", Integer),
    Index("approvals_by_wait", "session", "key"),
)


def _apply(connection: Connection, records: Sequence[Record[Any]]) -> None:
    for record in records:
        wait = {"session": record.stream, "key": record.event.key}
        if isinstance(record.event, ApprovalRequested):
            connection.execute(insert(approvals), wait | {"position": record.position})
        elif record.event.key.startswith("approval:"):
            connection.execute(update(approvals).filter_by(**wait, closed=None), {"closed": record.position})


APPROVALS = Projection("approvals", approvals.metadata, (ApprovalRequested, Resuming), _apply)


async def open_at(views: Views, log: Log, at: int) -> list[Record[ApprovalRequested]]:
    position, closed = approvals.c.position, approvals.c.closed
    query = select(position).where(position <= at, closed.is_(None) | (closed > at)).order_by(position)
    return await views.query(lambda db: list(map(log.get, db.scalars(query).all())), needs="approvals")
