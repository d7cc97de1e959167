"""Memory as tables: every version of every note, the archive of conversations, and one search index.

Rows are only added. A row is *live* while it is the newest in its slot that no rollback hides, and is
neither a forgetting nor erased. The others stay in the index under scopes of their own, where only a
search of the past looks.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import Any

import orjson
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    event,
    func,
    select,
)

from wakelog.kernel.events.base import Json, Record, moment
from wakelog.kernel.events.log import RolledBack
from wakelog.kernel.events.memory import Kept, MemoryArchived, MemoryForgotten, MemoryWritten
from wakelog.kernel.events.sessions import Input
from wakelog.kernel.log import Log
from wakelog.kernel.masks import Mask, hidden_ranges, is_hidden
from wakelog.kernel.ports import END
from wakelog.projections.columns import Moment
from wakelog.projections.search.documents import Document
from wakelog.projections.search.index import SearchIndex
from wakelog.projections.views import Projection

NAME = "memory"
MESSAGE = "message"
"""The tier of the archive's rows."""
PASSAGE_CHARS = 800
PASSAGES = 32
"""The most that one message is cut into. A row's id is its position times this, plus its number."""
LINKS_FOLLOWED = 100

_tables = MetaData()
entries = Table(
    "memory_entries",
    _tables,
    Column("id", Integer, primary_key=True),
    Column("stream", Text),
    Column("slot", Text),
    Column("live", Boolean),
    Column("written", Moment),
    Column("tier", Text),
    Column("agent", Text),
    Column("audience", Text),
    Column("untrusted", Boolean),
    Column("key", Text),
    Column("text", Text),
    Column("keywords", JSON),
    Column("links", JSON),
    Column("at", Text),
    Column("asker", Text),
    Column("source", Integer),
    Index("memory_by_slot", "slot", "live"),
    Index("memory_by_key", "key"),
    Index("memory_by_time", "written"),
)
_links = Table(
    "memory_links",
    _tables,
    Column("key", Text, primary_key=True),
    Column("id", Integer, primary_key=True),
    sqlite_with_rowid=False,
)
_rollbacks = Table(
    "memory_rollbacks",
    _tables,
    Column("after", Integer),
    Column("before", Integer, primary_key=True),
    Column("sessions", JSON),
)
_BLANK: Json = dict.fromkeys(entries.c.keys()) | {"live": False, "keywords": [], "links": []}

INDEX_NAME = "memory_index"
event.listen(_tables, "after_create", lambda _, db, **more: SearchIndex(INDEX_NAME).create(db))
event.listen(_tables, "before_drop", lambda _, db, **more: SearchIndex(INDEX_NAME).drop(db))


def audience_of(kept: Kept) -> str:
    """Who may be shown it unasked: everybody, the owner, one outsider or, if just untrusted, nobody."""
    if isinstance(kept, MemoryWritten) and kept.public:
        return "public"
    if not kept.untrusted:
        return "private"
    return f"from {kept.sender}" if kept.sender and not kept.sensitive else "untrusted"


def scope_of(live: bool, tier: str, agent: str, audience: str) -> str:
    return f"{'live' if live else 'past'}/{tier}/{agent}/{audience}"


def memory_projection(log: Log) -> Projection:
    def apply(db: Connection, records: Sequence[Record[Any]]) -> None:
        for is_rollback, run in groupby(records, lambda record: type(record.event) is RolledBack):
            if is_rollback:
                for record in run:
                    _roll_back(db, record)
            elif rows := [row for record in run for row in _rows(log, record)]:
                _add(db, rows)

    return Projection(NAME, _tables, (MemoryWritten, MemoryForgotten, MemoryArchived, RolledBack), apply)


def live_at(db: Connection, slots: Iterable[str], position: int = END) -> set[int]:
    """The ids that were live in these slots just after the event at `position`."""
    found = db.execute(select(_rollbacks).where(_rollbacks.c.before <= position).order_by("before"))
    masks = [Mask(after, before, tuple(sessions)) for after, before, sessions in found]
    hidden = cache(lambda stream: hidden_ranges(masks, stream))
    query = select(entries.c.id, entries.c.slot, entries.c.stream, entries.c.text.is_not(None))
    newest: dict[str, int | None] = {}
    for id, slot, stream, has_text in db.execute(query.where(among(entries.c.slot, slots)).order_by("id")):
        if id // PASSAGES <= position and not is_hidden(hidden(stream), id // PASSAGES):
            newest[slot] = id if has_text else None
    return {id for id in newest.values() if id}


def among(column: Column[Any], values: Iterable[str | int]) -> ColumnElement[bool]:
    """`IN` with one parameter, however many values there are."""
    listed = func.json_each(orjson.dumps(list(values)).decode()).table_valued("value")
    return column.in_(select(listed.c.value))


def note_row(record: Record[MemoryWritten]) -> Json:
    note = record.event
    row = _kept_row(record) | {name: getattr(note, name) for name in ("slot", "tier", "key", "text", "asker")}
    return row | {
        "keywords": list(note.keywords),
        "links": list(note.links),
        "at": note.when and note.when.isoformat(),
        "source": note.sources[0] if note.sources else record.position,
    }


def _row(record: Record[Any]) -> Json:
    return _BLANK | {"id": record.position * PASSAGES, "stream": record.stream, "written": moment(record.at)}


def _kept_row(record: Record[Kept]) -> Json:
    kept = record.event
    return _row(record) | {"agent": kept.agent, "audience": audience_of(kept), "untrusted": kept.untrusted}


def _rows(log: Log, record: Record[Any]) -> Iterator[Json]:
    if isinstance(record.event, MemoryArchived):
        yield from _passages(log, record)
    elif isinstance(record.event, MemoryForgotten) or record.erased:
        yield _row(record) | {"slot": record.event.slot}
    else:
        yield note_row(record)


def _passages(log: Log, record: Record[MemoryArchived]) -> Iterator[Json]:
    kept, row = record.event, _kept_row(record)
    message = log.get(kept.message).event
    speaker = (message.asker or message.type) if isinstance(message, Input) else kept.agent
    row |= {"tier": MESSAGE, "at": row["written"].isoformat(), "asker": speaker, "source": kept.message}
    passages = textwrap.wrap(spoken(message)[: PASSAGES * PASSAGE_CHARS], PASSAGE_CHARS)
    for number, passage in enumerate(passages[:PASSAGES]):
        id = row["id"] + number
        yield row | {"id": id, "slot": str(id), "text": f"{speaker}: {passage}"}


def spoken(message: Any) -> str:
    """The words of an input or an answer. A payload has none."""
    return f"{getattr(message, 'subject', '')}\n{message.text}".strip()


def _add(db: Connection, rows: list[Json]) -> None:
    newest = {row["slot"]: row for row in rows}
    for row in newest.values():
        row["live"] = row["text"] is not None
    superseded = db.scalars(select(entries.c.id).where(among(entries.c.slot, newest), entries.c.live)).all()
    db.execute(entries.insert(), rows)
    if links := [{"key": key, "id": row["id"]} for row in rows for key in set(row["links"])]:
        db.execute(_links.insert(), links)
    _index(db, [row for row in rows if row["text"] is not None])
    _flip(db, superseded)


def _roll_back(db: Connection, record: Record[RolledBack]) -> None:
    rollback = record.event
    db.execute(
        _rollbacks.insert().values(after=rollback.to, before=record.position, sessions=rollback.sessions)
    )
    # Hiding an earlier rollback uncovers what that one hid.
    start = rollback.to
    for after, before, _ in db.execute(select(_rollbacks).order_by(_rollbacks.c.before.desc())).all():
        start = min(start, after) if before > start else start
    slots = set(db.scalars(select(entries.c.slot).where(entries.c.id > start * PASSAGES)))
    were_live = set(db.scalars(select(entries.c.id).where(among(entries.c.slot, slots), entries.c.live)))
    _flip(db, list(were_live ^ live_at(db, slots)))


def _flip(db: Connection, ids: Sequence[int]) -> None:
    if ids:
        these = among(entries.c.id, ids)
        db.execute(entries.update().where(these).values(live=~entries.c.live))
        _index(db, [row._asdict() for row in db.execute(select(entries).where(these))])


def _index(db: Connection, rows: list[Json]) -> None:
    linked = _earlier_links(db, rows)
    documents = (
        Document(
            row["id"],
            row["text"],
            row["keywords"],
            row["at"] and datetime.fromisoformat(row["at"]),
            linked[row["id"]],
            scope_of(row["live"], row["tier"], row["agent"], row["audience"]),
            row["stream"],
        )
        for row in rows
    )
    index = SearchIndex(INDEX_NAME)
    index.add(db, documents)
    # Vectors can cost money, and the past is seldom searched.
    if past := [row["id"] for row in rows if not row["live"]]:
        index.do_without_vectors(db, past)


def _earlier_links(db: Connection, rows: list[Json]) -> dict[int, list[int]]:
    """A link joins keys, and is stored with the later of two rows, so it outlives a correction of either."""
    named = set(db.scalars(select(_links.c.key).where(among(_links.c.key, {row["key"] for row in rows}))))
    linked: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        ends = [(entries, key) for key in row["links"]] + [(_links, row["key"])] * (row["key"] in named)
        for table, key in ends:
            earlier = select(table.c.id).where(table.c.key == key, table.c.id < row["id"])
            linked[row["id"]] += db.scalars(earlier.order_by(table.c.id.desc()).limit(LINKS_FOLLOWED))
    return linked
