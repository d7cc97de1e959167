"""Fold checkpoints in a SQLite file of their own. They hold facts only, and can be deleted."""

import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

_SCHEMA = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=NORMAL;
CREATE TABLE IF NOT EXISTS folds (fold TEXT, key TEXT, value BLOB, PRIMARY KEY (fold, key)) WITHOUT ROWID;
"""


class SQLiteCheckpoints:
    def __init__(self, path: Path | None = None, writable: bool = True) -> None:
        """With no path they last only as long as the process."""
        self._ignored: set[str] = set()
        self._has_rows: dict[str, bool] = {}
        """Rules often ask an empty fold, such as unknown calls, and a query costs more than the rule."""
        self._reading = path is not None and not writable and path.exists()
        if path and self._reading:
            self._db = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
            self._db.execute("BEGIN")  # A reader keeps one snapshot while the writer moves on.
        else:
            self._db = sqlite3.connect(path if path and writable else ":memory:")
            self._db.executescript(_SCHEMA)

    def get(self, fold: str, key: str) -> bytes | None:
        if fold not in self._has_rows:
            first = self._db.execute("SELECT 1 FROM folds WHERE fold = ? LIMIT 1", (fold,)).fetchone()
            self._has_rows[fold] = first is not None
        if not self._has_rows[fold]:
            return None
        row = self._db.execute("SELECT value FROM folds WHERE fold = ? AND key = ?", (fold, key)).fetchone()
        return row[0] if row and fold not in self._ignored else None

    def items(self, fold: str, prefix: str) -> Iterable[tuple[str, bytes]]:
        query = "SELECT key, value FROM folds WHERE fold = ? AND key >= ? AND key < ?"
        return [] if fold in self._ignored else self._db.execute(query, (fold, prefix, prefix + "\U0010ffff"))

    def save(self, changes: Mapping[tuple[str, str], bytes | None]) -> None:
        for fold, _ in changes:
            self._has_rows.pop(fold, None)
        with self._db:
            kept = [(*slot, value) for slot, value in changes.items() if value is not None]
            self._db.executemany("INSERT OR REPLACE INTO folds VALUES (?, ?, ?)", kept)
            gone = [slot for slot, value in changes.items() if value is None]
            self._db.executemany("DELETE FROM folds WHERE fold = ? AND key = ?", gone)

    def clear(self, fold: str) -> None:
        if self._reading:
            self._ignored.add(fold)
        else:
            with self._db:
                self._db.execute("DELETE FROM folds WHERE fold = ?", (fold,))

    def close(self) -> None:
        self._db.close()
