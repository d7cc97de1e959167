"""What only a person can decide: approvals, and calls whose outcome is unknown."""

from wakelog.adapters.operations.base import Operations, Page, Position, operation
from wakelog.kernel import approvals, effects
from wakelog.kernel.events.base import Json
from wakelog.projections.events import EventView, view_of


class Deciding(Operations):
    @operation("GET /v1/approvals", "approvals", "read")
    async def approvals(self) -> Page[EventView]:
        """List the open requests for approval. A request's position is its id."""
        return Page(
            await self.host.runtime.transact(lambda tx: list(map(view_of, approvals.open_approvals(tx))))
        )

    @operation("POST /v1/approvals/{id}/approve", "approve", "run")
    async def approve(self, id: Position, *, arguments: Json | None = None) -> EventView:
        """Allow a call once, as it stands or with other `arguments`."""
        return view_of(await self.host.runtime.transact(lambda tx: approvals.approve(tx, id, arguments)))

    @operation("POST /v1/approvals/{id}/deny", "deny", "run")
    async def deny(self, id: Position, *, reason: str = "") -> EventView:
        """Refuse a call. The model is told the reason."""
        return view_of(await self.host.runtime.transact(lambda tx: approvals.deny(tx, id, reason)))

    @operation("POST /v1/unknown/{id}/settle", "settle", "run")
    async def settle(self, id: Position, *, happened: bool, detail: str = "") -> EventView:
        """Say whether a call with an unknown outcome took effect. Its id is its event's position."""
        return view_of(await self.host.runtime.transact(lambda tx: effects.settle(tx, id, happened, detail)))
