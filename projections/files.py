"""What the log knows of the workspace. Both folds are world: a file goes back only by a new change."""

from typing import Any, NamedTuple

from wakelog.kernel.events.base import Record
from wakelog.kernel.events.files import FileChanged, TrackingEnded, TrackingStarted
from wakelog.kernel.folds import Fold


class Marks(NamedTuple):
    untrusted: bool = False
    sensitive: bool = False

    def plus(self, *others: "Marks") -> "Marks":
        return Marks(*map(any, zip(self, *others, strict=True)))


class Version(NamedTuple):
    """A file's last logged change."""

    position: int = 0
    ref: str = ""
    marks: Marks = Marks()


class Author(NamedTuple):
    """The call that a change is put down to."""

    session: str
    call: str
    position: int
    marks: Marks


def marks_of(marked: Any) -> Marks:
    """Of an event or a session."""
    return Marks(marked.untrusted, marked.sensitive)


def _tracked(author: Author | None, record: Record[Any]) -> Author | None:
    if isinstance(record.event, TrackingEnded):
        return None
    return Author(record.stream, record.event.call, record.cause, marks_of(record.event))


FILES: Fold[Version] = Fold(
    "files",
    "world",
    Version,
    (FileChanged,),
    lambda record: (record.event.file,),
    lambda version, record: Version(record.position, record.event.after, marks_of(record.event)),
)
TRACKED: Fold[Author] = Fold(
    "tracked calls",
    "world",
    Author,
    (TrackingStarted, TrackingEnded),
    lambda record: (f"{record.stream}\n{record.event.call}",),
    _tracked,
)
