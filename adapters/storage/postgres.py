"""The log in PostgreSQL, for several writers.

Writers take turns through an advisory lock, held by the transaction that appends. Behind that, the
unique position is the fence.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any

import psycopg
from eventsourcing.persistence import PersistenceError
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row

from wakelog.adapters.storage.presence import LEASE_S, PostgresPresence
from wakelog.kernel.errors import ConfigError, Conflict, StorageError
from wakelog.kernel.ports import Row

TURN_LOCK = 0x77616B65
FILL_ROWS = 500

_SELECT = "SELECT originator_id, originator_version, topic, state FROM stored_events"


class PostgresStore:
    def __init__(self, url: str) -> None:
        parts = _parsed(url)
        self.place = f"{parts.get('host', 'localhost')}:{parts.get('port', 5432)}/{parts.get('dbname', '')}"
        """Safe to show: it has no password."""
        self._last = 0
        self._turn = ExitStack()
        self._cursor: psycopg.Cursor[Any] | None = None
        with _errors():
            self._datastore = PostgresDatastore(
                *("", "", "", "", ""),
                originator_id_type="text",
                pool_size=2,
                max_overflow=6,
                idle_in_transaction_session_timeout=LEASE_S,  # A frozen writer loses its turn.
            )
            # The datastore takes no URL, and so would lose options such as sslmode.
            options: Any = self._datastore.pool.kwargs
            self._datastore.pool.kwargs = {"row_factory": options["row_factory"], **parts}
            psycopg.connect(url).close()  # Fails at once and says why, where the pool would only time out.
            self.acquire()
            try:
                self._recorder = PostgresApplicationRecorder(self._datastore)
                self._recorder.create_table()
                with self._datastore.cursor() as cursor:
                    cursor.execute(
                        "CREATE UNIQUE INDEX IF NOT EXISTS positions ON stored_events (originator_version)"
                    )
            finally:
                self.release()
        self.presence = PostgresPresence(url)

    def acquire(self) -> None:
        with _errors(), ExitStack() as turn:
            cursor = turn.enter_context(self._datastore.transaction(commit=True))
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", (TURN_LOCK,))
            self._turn, self._cursor = turn.pop_all(), cursor

    def release(self) -> None:
        self._cursor = None
        with suppress(PersistenceError, psycopg.Error):  # A lost connection has released it already.
            self._turn.close()

    def append(self, rows: Sequence[Row]) -> None:
        """Commits the turn's own transaction, so a writer whose turn was taken away cannot append."""
        if self._cursor is None:
            self.acquire()
        cursor, self._cursor = self._cursor, None
        assert cursor
        with _errors(), self._turn:
            if rows[0][1] != self._last + 1 and rows[0][1] != self.last_position() + 1:
                raise StorageError(f"Event {rows[0][1]} does not follow the last one in the log.")
            # Not `insert_events`: its pipeline would hold a table lock that no time-out frees if we froze.
            events = [self._recorder.construct_pg_stored_event(*row) for row in rows]
            cursor.execute(self._recorder.insert_events_statement, (events,))
            cursor.execute("NOTIFY stored_events")
        self._last = rows[-1][1]

    def fill(self, rows: Iterator[Row], before_commit: Callable[[], None] = lambda: None) -> None:
        """Copy a log into an empty database, whole or not at all: a part of one would repeat its effects."""
        self.acquire()
        cursor, self._cursor = self._cursor, None
        assert cursor
        with _errors(), self._turn:
            self.must_be_empty()
            while batch := [self._recorder.construct_pg_stored_event(*r) for r in islice(rows, FILL_ROWS)]:
                cursor.execute(self._recorder.insert_events_statement, (batch,))
            before_commit()

    def must_be_empty(self) -> None:
        if self.last_position():
            raise Conflict(f"The PostgreSQL database {self.place} already has a log. Name an empty one.")

    def overwrite(self, rows: Sequence[Row]) -> None:
        with _errors(), self._datastore.transaction(commit=True) as cursor:
            update = "UPDATE stored_events SET state = %s WHERE originator_version = %s"
            cursor.executemany(update, [(state, position) for _, position, _, state in rows])

    def read(self, after: int, limit: int) -> list[Row]:
        query = f"{_SELECT} WHERE originator_version > %s ORDER BY originator_version LIMIT %s"
        return self._select(query, after, limit)

    def read_stream(self, stream: str, after: int, upto: int, limit: int) -> list[Row]:
        query = (
            f"{_SELECT} WHERE originator_id = %s AND originator_version > %s "
            "AND originator_version <= %s ORDER BY originator_version LIMIT %s"
        )
        return self._select(query, stream, after, upto, limit)

    def last_position(self) -> int:
        return self._select("SELECT max(originator_version) FROM stored_events")[0][0] or 0

    def close(self) -> None:
        self.presence.close()
        self._datastore.close()

    def _select(self, query: Any, *values: Any) -> list[Any]:
        with _errors(), self._datastore.get_connection() as connection:
            return connection.cursor(row_factory=tuple_row, binary=True).execute(query, values).fetchall()


def _parsed(url: str) -> dict[str, Any]:
    """The driver's own errors quote the URL, or the piece of a password that it took for a host."""
    with suppress(psycopg.Error, UnicodeError):
        parts: dict[str, Any] = conninfo_to_dict(url)
        if "@" not in parts.get("host", "") + parts.get("port", "") + parts.get("dbname", ""):
            return parts
    raise ConfigError(
        "The store's URL is not like postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (PersistenceError, psycopg.Error) as error:
        raise StorageError(f"PostgreSQL: {str(error).strip()}") from error
