"""Which workers on a PostgreSQL log are alive, and who holds the duties that only one may do.

Each worker keeps one connection with advisory locks on it. The server ends that connection, and so
frees the locks, when the worker dies or stays silent for longer than its lease.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any
from zlib import crc32

import psycopg

from wakelog.kernel.errors import StorageError

LEASE_S = 8
HEARTBEAT_S = 1
WORKERS, DUTIES = 0x77616B01, 0x77616B02
"""The first half of each lock's key."""

_ALIVE = """
SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2 AND classid = %s
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

logger = logging.getLogger("wakelog")


class PostgresPresence:
    def __init__(self, url: str) -> None:
        self.id = secrets.randbelow(2**31 - 1) + 1
        self._url = url
        self._lock = threading.Lock()
        self._closed = False
        self._duties: set[str] = set()
        self._connection: psycopg.Connection[Any] | None = None
        self._query("SELECT 1")
        threading.Thread(target=self._beat, name="wakelog-presence", daemon=True).start()

    def alive(self) -> set[int]:
        return {id for (id,) in self._query(_ALIVE, WORKERS)}

    def claim(self, duty: str) -> bool:
        self._query("SELECT 1")  # Finds out if the connection, and the duty with it, is gone.
        if (
            duty not in self._duties
            and self._query("SELECT pg_try_advisory_lock(%s, %s::int)", DUTIES, _key(duty))[0][0]
        ):
            self._duties.add(duty)
        return duty in self._duties

    def give_up(self, duty: str) -> None:
        if duty in self._duties:
            self._duties.discard(duty)
            self._query("SELECT pg_advisory_unlock(%s, %s::int)", DUTIES, _key(duty))

    def listen(self, on_news: Callable[[], object]) -> None:
        threading.Thread(target=self._listen, args=(on_news,), name="wakelog-listener", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _query(self, query: Any, *values: Any) -> list[Any]:
        with self._lock:
            if self._closed:
                raise StorageError("The log is closed.")
            try:
                if self._connection is None:
                    self._connection = self._connect()
                    self._connection.execute(f"SET idle_session_timeout = '{LEASE_S}s'")
                    self._connection.execute("SELECT pg_try_advisory_lock(%s, %s::int)", (WORKERS, self.id))
                return self._connection.execute(query, values).fetchall()
            except psycopg.Error as error:
                self._disconnect()
                raise StorageError(f"PostgreSQL: {str(error).strip()}") from error

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self._url, autocommit=True, connect_timeout=LEASE_S)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._duties.clear()

    def _beat(self) -> None:
        while not self._closed:
            try:
                self._query("SELECT 1")
            except StorageError as error:
                logger.debug("No heartbeat: %s", error)
            time.sleep(HEARTBEAT_S)

    def _listen(self, on_news: Callable[[], object]) -> None:
        while not self._closed:
            try:
                with self._connect() as connection:
                    connection.execute("LISTEN stored_events")
                    while not self._closed:
                        # Also on a time-out, as a backstop for whatever came while we were not listening.
                        list(connection.notifies(timeout=HEARTBEAT_S, stop_after=1))
                        on_news()
            except psycopg.Error:
                time.sleep(HEARTBEAT_S)
            except RuntimeError:  # The event loop has closed.
                return


def _key(duty: str) -> int:
    return crc32(duty.encode()) >> 1
