"""Errors, split by whose fault they are. Each message names the cause and, where it can, the cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class WakelogError(Exception):
    """Something that a user can understand and mend."""


class BadInput(WakelogError, ValueError):
    """The request makes no sense. Nothing was written."""


class NotFound(BadInput):
    """The request names something that does not exist."""


class Conflict(BadInput):
    """The request came too late: the thing was already decided or done."""


class TooLarge(BadInput):
    """The input is past a stated limit."""


class Overloaded(WakelogError):
    """Too much is queued. The same request can succeed later."""


class ConfigError(WakelogError):
    """The config, or an agent or tool definition, is wrong."""


class StorageError(WakelogError):
    """The log could not be read or written. The transaction was not acknowledged."""


class Locked(StorageError):
    """Another process writes to this log."""


class UnreadableLog(WakelogError):
    """The log holds something that this release cannot read. Nothing is ever skipped."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names[:40])}." if names else "There are none."
