"""Replaying recorded sessions."""

import asyncio

from sqlalchemy import select

from wakelog.adapters.operations.base import Operations, operation
from wakelog.kernel.errors import NotFound
from wakelog.projections.sessions import sessions
from wakelog.replays.strict import Replay, replay


class Replaying(Operations):
    @operation("POST /v1/replay", "replay", "read")
    async def replay(self, session: str | None = None) -> list[Replay]:
        """Run a recorded session, or all of them, through the loop with no model, tool or network."""
        query = select(sessions.c.session).order_by(sessions.c.opened)
        if session is not None:
            query = query.where(sessions.c.session == session)
        names = await self.host.views.query(lambda db: db.scalars(query).all())
        if session is not None and not names:
            raise NotFound(f"There is no session {session!r}.")
        log, deciders = self.host.log, self.host.runtime.ledger.sessions
        return await asyncio.to_thread(lambda: [replay(log.stream(name), deciders) for name in names])
