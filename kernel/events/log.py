"""Events about the log itself, and those that belong to no one subject."""

from pydantic import Field

from wakelog.kernel.events.base import Content, Event, Json

FORMAT = 1
SYSTEM = "$log"


class LogCreated(Event):
    """Always the first event."""

    type = "log.created"
    format: int
    key: str = Field(exclude=True)
    """Keys this log's tokens, so that they say nothing to someone who sees only events."""


class BlobStored(Event):
    """A large value, stored once in a stream named by its keyed hash."""

    type = "blob.stored"
    size: int
    data: Content[bytes] = Field(default=b"", exclude=True)


class Erased(Event):
    """Names the events whose content is blanked. Any other blank fails `verify`."""

    type = "erasure.made"
    positions: tuple[int, ...]
    by: str = "owner"
    reason: Content[str] = ""


class RolledBack(Event):
    """Hides the events between `to` and this one from belief folds."""

    type = "rollback.made"
    to: int
    sessions: tuple[str, ...] = ()
    """Whose doings are hidden. Empty means everyone's."""
    calls: dict[str, int] = {}
    """The `once` calls that are forgotten although they happened: their positions, by fingerprint."""
    by: str = "owner"


class Faulted(Event):
    """A reaction or a decision raised. What it had appended was dropped."""

    type = "fault.recorded"
    where: str
    release: str
    traceback: Content[str] = ""


class NoticeRaised(Event):
    """Something the owner must be told. Whatever can reach the owner reacts to it."""

    type = "notice.raised"
    topic: str
    subject: Content[str] = ""
    text: Content[str] = ""


class Custom(Event):
    """Users' own events share this type, so removing a plug-in never locks the log."""

    type = "custom"
    name: str
    facts: Json = {}
    content: Content[Json] = {}
