"""Altering history is detected, and what cannot be read is refused."""

import sqlite3
from contextlib import closing
from typing import ClassVar

import pytest

import wakelog
from tests.support.scripts import lead, logged, playing
from wakelog.kernel import codec
from wakelog.kernel.errors import UnreadableLog
from wakelog.kernel.events.base import EVENT_TYPES, Content, Event, Record
from wakelog.kernel.events.log import Erased, LogCreated
from wakelog.kernel.storable import Storable

ALL = "originator_id, originator_version, topic, state"


@pytest.fixture
async def head(tmp_path):
    async with wakelog.open(tmp_path, agents=[lead(playing())]) as kernel:
        for session in "abc":
            await kernel.run("lead", f"private words {session}", session=session)
    return (await verify(tmp_path)).head


async def verify(folder, head=""):
    async with wakelog.open(folder, mode="read") as kernel:
        return await kernel.verify(head=head)


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "log.db")) as db, db:
        return db.execute(statement, values).fetchall()


def set_state(folder, row):
    sql(folder, "UPDATE stored_events SET topic = ?, state = ? WHERE rowid = ?", row[2], row[3], row[1])


def row_at(folder, position):
    return sql(folder, f"SELECT {ALL} FROM stored_events WHERE rowid = ?", position)[0]


async def test_a_change_to_any_byte_of_an_event_names_that_event(tmp_path, head):
    *fields, state = original = row_at(tmp_path, 3)
    async with wakelog.open(tmp_path, mode="read") as kernel:
        for index in range(len(state)):
            set_state(tmp_path, (*fields, state[:index] + bytes([state[index] ^ 1]) + state[index + 1 :]))
            assert (await kernel.verify()).first_bad == 3
        set_state(tmp_path, original)
        assert (await kernel.verify(head=head)).ok


@pytest.mark.parametrize(
    ("statement", "first_bad"),
    [
        ("UPDATE stored_events SET originator_id = 'b' WHERE rowid = 3", 3),
        ("UPDATE stored_events SET topic = 'run.joined' WHERE rowid = 6", 6),
        ("UPDATE stored_events SET state = replace(state, 'private', 'public') WHERE rowid = 3", 3),
        ("UPDATE stored_events SET state = x'' WHERE rowid = 4", 4),
        ("DELETE FROM stored_events WHERE rowid = 5", 5),
        ("UPDATE stored_events SET rowid = 1000 WHERE rowid = 5", 5),
        (
            "UPDATE stored_events SET (topic, state) = (SELECT topic, state FROM stored_events AS other "
            "WHERE other.rowid = 9 - stored_events.rowid) WHERE rowid IN (4, 5)",
            4,
        ),
    ],
)
async def test_an_edited_deleted_or_reordered_event_is_named(tmp_path, head, statement, first_bad):
    sql(tmp_path, statement)
    assert (await verify(tmp_path)).first_bad == first_bad


async def test_a_deleted_stream_is_caught(tmp_path, head):
    [(first,)] = sql(tmp_path, "SELECT min(rowid) FROM stored_events WHERE originator_id = 'b'")
    sql(tmp_path, "DELETE FROM stored_events WHERE originator_id = 'b'")
    assert (await verify(tmp_path)).first_bad == first


async def test_a_cut_off_end_is_caught_by_a_kept_head_even_after_new_events(tmp_path, head):
    sql(tmp_path, "DELETE FROM stored_events WHERE rowid > 11")
    assert (await verify(tmp_path, head)).first_bad == 12
    async with wakelog.open(tmp_path, agents=[lead(playing())]) as kernel:
        for _ in range(5):
            await kernel.run("lead", "again")
        assert "b" not in [summary.session for summary in await kernel.sessions()]
    assert "rewritten" in (await verify(tmp_path, head)).problem


async def test_a_blank_is_sound_only_if_an_erasure_names_it(tmp_path, head):
    set_state(tmp_path, codec.blanked(row_at(tmp_path, 3)))
    assert (await verify(tmp_path)).first_bad == 3
    async with wakelog.open(tmp_path, mode="write") as kernel:
        await kernel.host.runtime.transact(lambda tx: tx.append("$log", Erased(positions=(3,))))
        assert (await kernel.verify(head=head)).ok
        assert (await logged(kernel, "message.received"))[0].data["text"] == ""


@pytest.mark.parametrize("topic", ["from.the.future", "run.started/2"])
async def test_an_unknown_type_or_version_is_refused_not_skipped(tmp_path, head, topic):
    stream, position, _, state = row_at(tmp_path, 6)
    set_state(tmp_path, (stream, position, topic, state))
    (tmp_path / "folds.db").unlink()
    with pytest.raises(UnreadableLog, match=f"Event 6 .*{topic}"):
        async with wakelog.open(tmp_path):
            pass


@pytest.mark.parametrize("mode", ["serve", "read"])
async def test_a_newer_format_is_refused(tmp_path, head, mode):
    record = Record(1, "$log", 0, 0, False, False, LogCreated(format=2, key="00"))
    set_state(tmp_path, codec.Encoder(Storable()).encode(record, codec.GENESIS))
    with pytest.raises(UnreadableLog, match="format 2"):
        async with wakelog.open(tmp_path, mode=mode):
            pass


def test_an_old_version_of_a_type_is_upcast_on_read():
    class Old(Event):
        type = "test.greeted"
        name: Content[str] = ""

    try:
        row = codec.Encoder(Storable()).encode(
            Record(1, "s", 0, 0, False, False, Old(name="a")), codec.GENESIS
        )
        del EVENT_TYPES[Old.type]

        class New(Event):
            type = "test.greeted"
            version: ClassVar[int] = 2
            names: Content[tuple[str, ...]] = ()

            @classmethod
            def upcast(cls, version, fields):
                return {"names": [fields["name"]]}

        assert codec.decode(row).event == New(names=("a",))
    finally:
        del EVENT_TYPES["test.greeted"]
