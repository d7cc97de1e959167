"""What an erasure has to blank (P10): the events named, and whatever their text may have gone into.

Text spreads along `sources` and causes, through blobs and prefixes, and into all that a session says or
does once it has seen it. Everything points backwards, so one pass in log order finds it all.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from wakelog.kernel import codec
from wakelog.kernel.events.base import Intent, Record
from wakelog.kernel.events.files import FileChanged
from wakelog.kernel.events.log import BlobStored
from wakelog.kernel.events.sessions import AgentBound, Input, NoteAdded, SessionOpened
from wakelog.kernel.log import Log, blob_stream
from wakelog.kernel.ports import Row
from wakelog.kernel.storable import Storable
from wakelog.replays.file_plans import FileFate

_BLOB_PREFIX = blob_stream("")


@dataclass(frozen=True)
class ErasurePlan:
    positions: list[int]
    types: dict[str, int]
    """How many events of each type."""
    sessions: list[str]
    """Those that held the text. Their later replies and calls go too."""
    files: list[FileFate]
    shared: list[int]
    """Events that are not erased, and that keep a file or attachment of the very same content."""
    position: int | None = None
    """Of the erasure, once it is made."""


@dataclass
class Roots:
    """What the owner named."""

    positions: Collection[int] = ()
    sessions: set[str] = field(default_factory=set)
    tokens: Collection[str] = ()
    address: str = ""
    """Any text that mentions it."""

    def __post_init__(self) -> None:
        # In JSON, a line break before the address is a backslash and a letter.
        whole = rb"(?:(?<![\w.+-])|(?<=\\[nrt]))%b(?![\w-]|\.\w)" % re.escape(self.address.encode())
        self._mention = re.compile(whole)
        self._dumps = Storable().dumps

    def __call__(self, record: Record[Any]) -> bool:
        event = record.event
        if isinstance(event, SessionOpened) and event.parent in self.sessions:
            self.sessions.add(record.stream)
        if record.position in self.positions or record.stream in self.sessions:
            return True
        if not self.tokens or isinstance(event, BlobStored):
            return False
        people = (getattr(event, "sender", ""), *getattr(event, "correspondents", ()))
        return any(token in self.tokens for token in people) or self.mentioned_in(self._dumps(vars(event)))

    def mentioned_in(self, data: bytes) -> bool:
        return bool(
            self.address and self.address.encode() in (data := data.lower()) and self._mention.search(data)
        )


class Spread:
    def __init__(
        self,
        log: Log,
        is_root: Callable[[Record[Any]], bool],
        mentioned_in: Callable[[bytes], bool] = lambda data: False,
        through_sessions: bool = True,
    ) -> None:
        self.position = 0
        """The last row that was taken in."""
        self.matched = False
        self.sessions: dict[str, None] = {}
        self.first_hand: set[str] = set()
        """The sessions of the events that were named, and their children."""
        self.changes: dict[int, Record[FileChanged]] = {}
        self._erasing = log.erasing
        self._is_root = is_root
        self._mentioned_in = mentioned_in
        self._tainted: set[int] = set()
        self._intents: set[int] = set()
        self._texts: dict[int, str] = {}
        """The types of the tainted events that still have content."""
        self._blobs: dict[str, int] = {}
        self._derived: set[str] = set()
        self._mentioning: set[str] = set()
        self._wanted: set[str] = set()
        self._held: dict[str, int] = {}

        @cache
        def remembers(stream: str) -> bool:
            """A session of mere jobs has no context, so nothing passes from one job to the next."""
            opened = next(log.stream(stream), None)
            return through_sessions and (opened is None or bool(opened.event.agent))

        self._remembers = remembers

    def feed(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.position = row[1]
            record = codec.decode(codec.blanked(row) if row[1] in self._erasing else row)
            self.matched |= (root := self._is_root(record))
            if root or (isinstance(record.event, SessionOpened) and record.event.parent in self.first_hand):
                self.first_hand.add(record.stream)
            if record.erased:
                continue  # What came of it went with it.
            if isinstance(record.event, BlobStored):
                self._see_blob(record, root)
            elif root or self._follows(record):
                self._taint(record, has_text=codec.blanked(row) is not row)
            else:
                self._held.update(dict.fromkeys(record.event.blobs, record.position))

    def reaches(self, position: int) -> bool:
        return position in self._tainted

    def plan(self, files: list[FileFate]) -> ErasurePlan:
        refs = self._derived | (self._wanted - self._held.keys())
        types = self._texts | {self._blobs[ref]: BlobStored.type for ref in refs if ref in self._blobs}
        shared = {self._held[ref] for ref in self._wanted - refs if ref in self._blobs}
        counts = dict(Counter(types.values()).most_common())
        return ErasurePlan(sorted(types), counts, list(self.sessions), files, sorted(shared))

    def _see_blob(self, record: Record[BlobStored], root: bool) -> None:
        ref = record.stream.removeprefix(_BLOB_PREFIX)
        self._blobs[ref] = record.position
        if root or not self._tainted.isdisjoint(record.event.sources):
            self._derived.add(ref)
        elif self._mentioned_in(record.event.data):
            self._mentioning.add(ref)

    def _follows(self, record: Record[Any]) -> bool:
        event = record.event
        if isinstance(event, NoteAdded) and event.topic == "time":
            return False
        # What all sessions share, such as an index, is not made from the step that happened to need it.
        shared = not record.session and event.sources
        return (
            record.cause in (self._intents if shared else self._tainted)
            or not self._tainted.isdisjoint(event.sources)
            or any(ref in self._derived or ref in self._mentioning for ref in event.blobs)
            or (isinstance(event, AgentBound) and event.prefix in self._derived)
            or (
                record.stream in self.sessions
                and not isinstance(event, Input)
                and self._remembers(record.stream)
            )
        )

    def _taint(self, record: Record[Any], has_text: bool) -> None:
        event = record.event
        self._tainted.add(record.position)
        if isinstance(event, Intent):
            self._intents.add(record.position)
        self._wanted.update(event.blobs)
        if has_text:
            self._texts[record.position] = event.type
            if isinstance(event, FileChanged):
                self.changes[record.position] = record
        if record.session and (has_text or (isinstance(event, AgentBound) and event.prefix in self._derived)):
            self.sessions[record.stream] = None
