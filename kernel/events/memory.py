"""Events about memory: notes, the archive of conversations, and what each session was told of them."""

from datetime import datetime
from typing import Literal

from wakelog.kernel.events.base import Content, Event, Marked

MEMORY = "$memory"

Tier = Literal["hot", "warm", "cold", "journal", "summary"]
Slots = tuple[tuple[str, int], ...]
"""Notes, each as its slot and the position of one version."""


class Kept(Marked):
    """Text that memory keeps, with the marks of the session that it came from."""

    agent: str = ""
    """Whose it is. Empty means that all agents share it."""
    sender: str = ""
    """The keyed token of the authenticated outsider whose own history this is."""


class MemoryWritten(Kept):
    """A version of a note. It supersedes the earlier ones in its slot."""

    type = "memory.written"
    slot: str
    """The keyed token of `key`, then the agent."""
    gist: str = ""
    """A keyed token by which a duplicate is known."""
    tier: Tier = "warm"
    public: bool = False
    by: Literal["owner", "agent", "capture", "summary"] = "owner"
    key: Content[str] = ""
    text: Content[str] = ""
    keywords: Content[tuple[str, ...]] = ()
    links: Content[tuple[str, ...]] = ()
    """The keys of related notes."""
    when: Content[datetime | None] = None
    """The time that the fact itself has, if any."""
    asker: Content[str] = ""


class MemoryForgotten(Event):
    type = "memory.forgotten"
    slot: str


class MemoryArchived(Kept):
    """Makes an input or an answer searchable. Its text stays where it is."""

    type = "memory.archived"
    message: int


class MemoryIndexed(Marked):
    """An edition of the index that sessions of one agent and trust level share in their prefix."""

    type = "memory.indexed"
    readers: str
    notes: Slots = ()
    text: Content[str] = ""


class MemoryShown(Event):
    """What a session has just been given, so that it is not given again."""

    type = "memory.shown"
    agent: str = ""
    readers: str = ""
    edition: int = 0
    notes: Slots = ()
    """Position 0 says that the note is gone."""
    passages: tuple[int, ...] = ()
    useful: bool = False
    """The notes were found for the work in hand."""
    caught_up: bool = False
    """Every change to the index so far has been told."""
    open_items: str | None = None
    """A keyed token of the open items as they were last told."""
