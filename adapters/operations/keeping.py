"""Checking the log, and rebuilding what comes from it."""

import asyncio
from dataclasses import dataclass

from wakelog.adapters.operations.base import Operations, operation
from wakelog.kernel.chain import Verification, verify


@dataclass(frozen=True)
class Rebuilt:
    events: int


class Keeping(Operations):
    @operation("GET /v1/verify", "verify", "read")
    async def verify(self, *, head: str = "") -> Verification:
        """Check every event against the hash chain, and against a `head` that you kept elsewhere."""
        last = self.host.log.store.last_position()
        return await asyncio.to_thread(
            verify, self.host.log, head, lambda done: self.host.progress(done, last)
        )

    @operation("POST /v1/rebuild", "rebuild", "write")
    async def rebuild(self) -> Rebuilt:
        """Delete every projection and build it again from the log."""
        await self.host.views.rebuild()
        return Rebuilt(self.host.log.store.last_position())
