"""Runs a peer's own script with its storage swapped for PostgreSQL: SCRIPT [its options].

It runs in that peer's environment, so it imports nothing of ours.
"""

import os
import runpy
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Any


def _swap_langgraph(url: str) -> None:
    @asynccontextmanager
    async def pooled(path: str) -> AsyncIterator[Any]:
        options = {"autocommit": True, "row_factory": import_module("psycopg.rows").dict_row}
        async with import_module("psycopg_pool").AsyncConnectionPool(url, kwargs=options, open=False) as pool:
            yield import_module("langgraph.checkpoint.postgres.aio").AsyncPostgresSaver(pool)

    import_module("langgraph.checkpoint.sqlite.aio").AsyncSqliteSaver.from_conn_string = pooled


def _swap_dbos(url: str) -> None:
    dbos = import_module("dbos").DBOS
    create = dbos.__init__
    dbos.__init__ = lambda self, config, **more: create(
        self, config=config | {"system_database_url": url}, **more
    )


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    common: Any = import_module("common")
    common.pragmas = lambda connection: {}
    (_swap_dbos if "dbos" in Path(sys.argv[0]).name else _swap_langgraph)(os.environ["WAKELOG_STORE"])
    runpy.run_path(sys.argv[0], run_name="__main__")
