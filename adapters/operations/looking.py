"""Reading the log and what is built from it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sqlalchemy import select

from wakelog.adapters.operations.base import Limit, Operations, Page, Position, operation, page_of
from wakelog.kernel.errors import BadInput, NotFound, nearest
from wakelog.kernel.events.base import EVENT_TYPES, Record
from wakelog.kernel.ports import END
from wakelog.projections.events import EventView, event_types, view_of
from wakelog.projections.requests import RebuiltRequest, rebuild_request
from wakelog.projections.sessions import STATUSES, SessionSummary, inputs, sessions

FOLLOW_POLL_S = 0.25
"""For what other processes append. Our own commits wake a follower at once."""


class Looking(Operations):
    @operation("GET /v1/events", "log", "read")
    async def events(
        self, session: str | None = None, *, type: str | None = None, after: Position = 0, limit: Limit = 100
    ) -> Page[EventView]:
        """List events, oldest first. `type` is a whole type, or its first word, such as "tool"."""
        log, types = self.host.log, _types(type)
        records: Iterable[Record[Any]]
        if session is not None:
            self._must_exist(session)
            records = (r for r in log.stream(session, after) if not types or r.event.type in types)
        elif types:
            query = select(event_types.c.position).where(event_types.c.position > after)
            queries = [query.where(event_types.c.type == name).limit(limit + 1) for name in types]
            found = await self.host.views.query(lambda db: [p for q in queries for p in db.scalars(q)])
            records = map(log.get, sorted(found))
        else:
            records = log.read(after, after + limit + 1)
        views = await asyncio.to_thread(lambda: [view_of(record) for record in islice(records, limit + 1)])
        return page_of(views, limit, lambda view: view.position)

    async def follow(
        self, session: str | None = None, *, type: str | None = None, after: int = 0
    ) -> AsyncIterator[EventView]:
        """Yield events for ever, as they are committed. A slow reader holds nobody up."""
        news, listeners = asyncio.Event(), self.host.runtime.ledger.listeners
        listeners.append(wake := lambda records: news.set())
        try:
            while not self.host.runtime.closed.done():
                news.clear()
                last, page = self.host.log.store.last_position(), Page[EventView]([])
                with suppress(NotFound):  # The session may begin later.
                    page = await self.events(session, type=type, after=after, limit=500)
                for event in page:
                    yield event
                after = page.next or max(after, last, *(event.position for event in page))
                if page.next is None:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(news.wait(), FOLLOW_POLL_S)
        finally:
            listeners.remove(wake)

    @operation(
        "GET /v1/sessions",
        "sessions",
        "read",
        ("session", "agent", "status", "at", "steps", "cost_micros", "title"),
    )
    async def sessions(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        since: datetime | None = None,
        input_id: str | None = None,
        after: Position = 0,
        limit: Limit = 100,
    ) -> Page[SessionSummary]:
        """List sessions, oldest first. `since` is the time of their last event, in UTC unless it says."""
        query = select(sessions).where(sessions.c.opened > after).order_by(sessions.c.opened).limit(limit + 1)
        if status is not None:
            if status.lower() not in STATUSES:
                raise BadInput(f"There is no status {status!r}. {nearest(status, STATUSES)}")
            query = query.where(sessions.c.status == status.lower())
        if agent is not None:
            query = query.where(sessions.c.agent == agent)
        if since is not None:
            query = query.where(sessions.c.at >= since.replace(tzinfo=since.tzinfo or UTC))
        if input_id is not None:
            query = query.where(
                sessions.c.session.in_(select(inputs.c.session).where(inputs.c.id == input_id))
            )
        rows = await self.host.views.query(lambda db: db.execute(query).all(), needs="sessions")
        return page_of([SessionSummary(*row) for row in rows], limit, lambda summary: summary.opened)

    @operation("GET /v1/sessions/{session:path}/context", "context", "read")
    async def context(self, session: str, *, at: Position | None = None) -> RebuiltRequest:
        """Show what the model sees now or, with `at`, the exact last request made by that position."""
        self._must_exist(session)
        log, deciders = self.host.log, self.host.runtime.ledger.sessions
        records = log.stream(session, upto=END if at is None else at)
        return await asyncio.to_thread(rebuild_request, records, deciders, log.blob, at is not None)

    def _must_exist(self, session: str) -> None:
        if not session.isprintable() or not self.host.log.store.read_stream(session, 0, END, 1):
            raise NotFound(f"There is no session {session!r}.")


def _types(type: str | None) -> list[str]:
    if type is None:
        return []
    if types := [name for name in EVENT_TYPES if type.lower().rstrip(".*") in (name, name.partition(".")[0])]:
        return types
    raise BadInput(f"There is no event type {type!r}. {nearest(type, EVENT_TYPES)}")
