"""Events about the workspace. A file's content is a blob, so each version is kept once."""

from wakelog.kernel.events.base import Content, Event, Marked

OUTSIDE = "$files"
"""The stream of changes that no session made."""


class FileChanged(Marked):
    """It is logged before the disk is touched, so the old content is never lost.

    The marks are those of the new content. `before` and `after` are refs, empty where there is no file.
    """

    type = "file.changed"
    file: str
    """The keyed token of `path`."""
    before: str = ""
    after: str = ""
    previous: int = 0
    """The position of the change that left `before`."""
    mode: int = 0
    call: str = ""
    undoes: tuple[str, ...] = ()
    """For a file that is put back: the sessions whose changes this takes back."""
    path: Content[str] = ""


class TrackingStarted(Marked):
    """An outside process may now change files. What it writes gets these marks."""

    type = "tracking.started"
    call: str


class TrackingEnded(Event):
    type = "tracking.ended"
    call: str
