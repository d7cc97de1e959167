"""Events of the registry of pending results. They hold facts only; an item's text is in the event `about`."""

from typing import Literal

from wakelog.kernel.events.base import Content, Event
from wakelog.kernel.events.children import NewsAwaited

PENDING = "$pending"

Kind = Literal[
    "task", "answer", "approval", "unknown", "tool", "failure", "budget", "mail", "question", "reply", "debt"
]
Progress = Literal["requested", "picked up", "answered", "verified"]
Ending = Literal["delivered", "resolved", "cancelled", "expired"]
Route = Literal["owner", "owner's mail", "caller", "correspondent", "parent", "agent"]
"""Who waits, which says what counts as delivery."""


class PendingEvent(Event):
    item: int
    """Its public id."""
    session: str
    """The session that it belongs to."""


class PendingOpened(PendingEvent):
    type = "pending.opened"
    kind: Kind
    agent: str
    about: int
    waiter: Route = "agent"
    source: str = "owner"
    """From whom it is expected: an agent, a tool, a webhook or a role."""
    key: str = ""
    """The child, call or wait of the session that it follows."""
    match: str = ""
    """The keyed token by which an event outside the session finds it."""
    state: Progress = "requested"
    due: int | None = None
    told: bool = False
    """The owner hears of it some other way."""


class PendingMoved(PendingEvent):
    type = "pending.moved"
    state: Progress
    due: int | None = None
    result: int = 0
    """The position of the note that brought the result into the session."""
    answer: int = 0
    """The position of the session's answer that passes it on."""


class PendingChased(PendingEvent):
    """The agent was nudged or, if `told`, the owner was told."""

    type = "pending.chased"
    why: str
    told: bool = False
    due: int | None = None
    result: int = 0
    """The position of a note that shows the result again."""
    notice: int = 0
    """The position of the notice whose delivery is the item's."""


class PendingClosed(PendingEvent):
    """Its cause is the proof: the mail that went out, the decision, the answer that a caller got."""

    type = "pending.closed"
    state: Ending
    agent: str
    match: str = ""
    reason: Content[str] = ""


class ReplyAwaited(NewsAwaited):
    """An agent expects a mail or a webhook."""

    type = "reply.awaited"
    match: str
    due: int
    webhook: str = ""
    cites: str = ""
    """The token of the mail that it must answer, if any other mail will not do."""
    about: Content[str] = ""
    containing: Content[str] = ""
