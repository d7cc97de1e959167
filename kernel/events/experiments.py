"""Events about sessions that come from other sessions: forks and imports."""

from typing import Literal

from wakelog.kernel.events.base import Content, Event, Json

Part = Literal["tools", "results", "reasoning", "history"]


class SessionForked(Event):
    """How a fork differs from its source, and what it may do. It holds for the fork's whole life."""

    type = "session.forked"
    source: str
    at: int
    """Where its way parts from the source's."""
    model: str = ""
    without: tuple[Part, ...] = ()
    reads: bool = False
    """`read` tools really run, where no result is recorded."""
    live: tuple[str, ...] = ()
    """So do these tools."""
    recorded: tuple[tuple[str, int], ...] = ()
    """The keyed tool and arguments of each call that the source made, and its result's position."""
    by: str = "owner"
    instructions: Content[str | None] = None
    tools: Content[list[Json] | None] = None
    """Stand-ins for the tools of an imported source, whose code we do not have."""


class RequestsCarried(Event):
    """The inputs that a fork's source was working on, so that rules see the same asker."""

    type = "requests.carried"
    records: Content[list[Json]] = []


class SessionImported(Event):
    type = "session.imported"
    token: str
    """The keyed conversation, by which a second import is known."""
    format: str
    by: str = "owner"
    file: Content[str] = ""


class WordingKept(Event):
    """Where an imported conversation differed from how the loop puts it, for the export to undo."""

    type = "wording.kept"
    entries: Content[list[Json]] = []
    details: Content[Json] = {}
    """What the file said about its agent and its session."""
