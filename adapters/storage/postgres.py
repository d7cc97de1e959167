"""The log in PostgreSQL, for several writers.

Writers take turns through an advisory lock. The unique position is the fence behind it: a writer
that lost its turn without noticing cannot append.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from eventsourcing.persistence import PersistenceError, StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row

from wakelog.adapters.storage.presence import LEASE_S, PostgresPresence
from wakelog.kernel.errors import StorageError
from wakelog.kernel.ports import Row

TURN_LOCK = 0x77616B65

_SELECT = "SELECT originator_id, originator_version, topic, state FROM stored_events"


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._turn = ExitStack()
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
            self._datastore.pool.kwargs = {"row_factory": options["row_factory"], **conninfo_to_dict(url)}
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
            self._turn = turn.pop_all()

    def release(self) -> None:
        with suppress(PersistenceError, psycopg.Error):  # A lost connection has released it already.
            self._turn.close()

    def append(self, rows: Sequence[Row]) -> None:
        if rows[0][1] != self.last_position() + 1:
            raise StorageError(f"Event {rows[0][1]} does not follow the last one in the log.")
        try:
            with _errors():
                self._recorder.insert_events([StoredEvent(*row) for row in rows])
        except StorageError:
            # The recorder retries a commit whose reply was lost, and then collides with itself.
            if self.read(rows[-1][1] - 1, 1) != [rows[-1]]:
                raise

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


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (PersistenceError, psycopg.Error) as error:
        raise StorageError(f"PostgreSQL: {str(error).strip()}") from error
