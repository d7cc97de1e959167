"""Moving a SQLite log to PostgreSQL, row for row.

At no moment can both logs be written to: the old one is closed off just before the one commit that makes
the new one. So nothing can have been done in between, and a move that was killed can be run again.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from wakelog.adapters.storage.folder import DataFolder, open_postgres
from wakelog.adapters.storage.sqlite import SQLiteStore
from wakelog.kernel.chain import verify
from wakelog.kernel.errors import BadInput, Conflict, NotFound, StorageError
from wakelog.kernel.log import PAGE_ROWS, Log
from wakelog.kernel.ports import Row


@dataclass(frozen=True)
class Move:
    to: str
    events: int
    head: str


def move(url: str, data: str | Path, progress: Callable[[int, int], None] = lambda done, total: None) -> Move:
    folder = DataFolder(Path(data))
    if not (path := folder.path / "log.db").exists():
        raise NotFound(f"There is no SQLite log in {folder.path}.")

    def rows() -> Iterator[Row]:
        for row in old.rows():
            yield row
            if not row[1] % PAGE_ROWS:
                progress(row[1], source.events)

    with folder.held(), closing(SQLiteStore(path)) as store, closing(open_postgres(url)) as database:
        old, new = Log(store), Log(database)
        old.check_format()
        if not (source := verify(old)).ok:
            raise BadInput(f"The log is damaged, so nothing was moved. {source.problem}")
        last = source.events
        if database.last_position() < last or new.hash_at(last) != old.hash_at(last):
            if folder.moved_file.exists() and (earlier := folder.moved_file.read_text()) != database.place:
                raise Conflict(f"This log was already moved to {earlier}, and may have gone on there.")
            database.fill(rows(), before_commit=lambda: _close_off(folder, database.place))
        else:
            _close_off(folder, database.place)
        if not (copy := verify(new, source.head)).ok:
            raise StorageError(f"The copy in {database.place} is not sound. {copy.problem}")
    return Move(database.place, last, source.head)


def _close_off(folder: DataFolder, place: str) -> None:
    try:
        with (staged := folder.moved_file.with_suffix(".new")).open("w") as file:
            file.write(place)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(folder.moved_file)
    except OSError as error:
        raise StorageError(f"{folder.moved_file} cannot be written: {error.strerror}.") from error
