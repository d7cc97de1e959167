"""The tables of one index. SQL is written with `@` where the index's name goes.

A full-text row's id packs the record's id and its scope's number, so a scope filter needs no join.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, CursorResult

SCOPE_BITS = 22
SCOPE_MASK = (1 << SCOPE_BITS) - 1
MAX_ID = (1 << (63 - SCOPE_BITS)) - 1

_TABLES = {
    "scopes": "(number INTEGER PRIMARY KEY, label TEXT NOT NULL UNIQUE, records INTEGER, length INTEGER)",
    "records": """(id INTEGER PRIMARY KEY, scope INTEGER NOT NULL, thread TEXT NOT NULL, day INTEGER,
        length INTEGER, traits INTEGER, plain TEXT, forms TEXT)""",
    "links": "(source INTEGER, target INTEGER, PRIMARY KEY (source, target)) WITHOUT ROWID",
    "unembedded": "(id INTEGER PRIMARY KEY)",
    "vectors": """(serial INTEGER PRIMARY KEY AUTOINCREMENT, stamp INTEGER DEFAULT (random()),
        id INTEGER NOT NULL UNIQUE, scope INTEGER, vector BLOB)""",
    "embedder": "(name TEXT NOT NULL, dimensions INTEGER)",
}
CREATE = [
    *(f"CREATE TABLE IF NOT EXISTS @_{name} {columns}" for name, columns in _TABLES.items()),
    "CREATE INDEX IF NOT EXISTS @_by_occasion ON @_records (day, scope, thread, id) WHERE day IS NOT NULL",
    "CREATE INDEX IF NOT EXISTS @_by_target ON @_links (target)",
    """CREATE VIRTUAL TABLE IF NOT EXISTS @_words
        USING fts5(forms, content='', detail=none, columnsize=0, tokenize=ascii)""",
]
DROP = [f"DROP TABLE IF EXISTS @_{name}" for name in (*_TABLES, "words")]

WORDS_ROW = f"(id << {SCOPE_BITS}) | scope, forms"
GIVEN_IDS = "(SELECT value FROM json_each(:ids))"


def check_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", prefix):
        raise ValueError(
            f"An index prefix has lower-case letters, digits and underscores, unlike {prefix!r}."
        )
    return prefix


@dataclass(frozen=True)
class Tables:
    connection: Connection
    prefix: str

    def run(self, sql: str, **values: object) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.exec_driver_sql(sql.replace("@", self.prefix), values)

    def run_each(self, sql: str, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self.connection.exec_driver_sql(sql.replace("@", self.prefix), list(rows))
