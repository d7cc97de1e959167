"""Reading the tables of users' own projections."""

import asyncio
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, create_engine, select

from wakelog.adapters.operations.base import Limit, Operations, Page, Position, operation
from wakelog.kernel.errors import BadInput, NotFound, nearest
from wakelog.kernel.events.base import Json
from wakelog.projections.views import BATCH_RECORDS, Projection


@dataclass(frozen=True)
class TableInfo:
    table: str
    projection: str
    columns: list[str]


class Tables(Operations):
    @operation("GET /v1/projections", "projections", "read")
    async def projections(self) -> Page[TableInfo]:
        """List the tables of your own projections."""
        tables = self._own_tables().values()
        return Page([TableInfo(table.name, owner.name, table.columns.keys()) for table, owner in tables])

    @operation("GET /v1/projections/{table}", "rows", "read")
    async def rows(
        self,
        table: str,
        *,
        where: tuple[str, ...] = (),
        after: Position = 0,
        limit: Limit = 100,
        at: Position | None = None,
    ) -> Page[Json]:
        """List the rows of a table of yours. Each `where` is COLUMN=VALUE. `at` reads the log to there."""
        tables = self._own_tables()
        if table not in tables:
            raise NotFound(f"No projection of yours has the table {table!r}. {nearest(table, tables)}")
        found, projection = tables[table]
        query = select(found).where(*(_equals(found, condition) for condition in where))
        query = query.order_by(*found.primary_key or found.columns).offset(after).limit(limit + 1)

        def read(db: Connection) -> list[Json]:
            return [dict(row) for row in db.execute(query).mappings()]

        def read_as_of(position: int) -> list[Json]:
            records = (r for r in self.host.log.read(upto=position) if isinstance(r.event, projection.reads))
            with create_engine("sqlite://").begin() as db:
                projection.tables.create_all(db)
                while batch := list(islice(records, BATCH_RECORDS)):
                    projection.apply(db, batch)
                return read(db)

        views = self.host.views
        rows = await (views.query(read, projection.name) if at is None else asyncio.to_thread(read_as_of, at))
        return Page(rows[:limit], after + limit if len(rows) > limit else None)

    def _own_tables(self) -> dict[str, tuple[Table, Projection]]:
        views = self.host.views
        own = [projection for name, projection in views.projections.items() if name not in views.built_in]
        return {
            table.name: (table, projection) for projection in own for table in projection.tables.sorted_tables
        }


def _equals(table: Table, condition: str) -> ColumnElement[bool]:
    name, equals, value = condition.partition("=")
    if not equals or name not in table.columns:
        raise BadInput(f"{condition!r} is not COLUMN=VALUE. {nearest(name, table.columns.keys())}")
    return cast(table.columns[name], Text) == value
