"""A patrol's check: the owner's code or a projection query, run as a job, so that no model is needed."""

import inspect
import sqlite3
import time
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from wakelog.adapters.host import Host
from wakelog.adapters.timers.firing import NOTHING
from wakelog.adapters.timers.settings import TimerSettings
from wakelog.kernel.tools import Tool, ToolError, ToolResult, tool

MAX_ROWS = 100
MAX_QUERY_S = 10
"""Every other query waits meanwhile."""

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def patrol_job(host: Host, name: str, settings: TimerSettings) -> Tool:
    async def query() -> str:
        return await host.views.query(partial(rows_as_text, settings.query))

    given = (
        host.load(settings.check) if settings.check and isinstance(settings.check, str) else settings.check
    )
    # The projections hold outsiders' words and private notes alike.
    check = given if isinstance(given, Tool) else tool(given or query, name=name, sensitive=not given)
    if required := check.parameters.get("required"):
        raise host.config.error(f"The check {settings.check!r} cannot be given {', '.join(required)}.")

    async def run(**arguments: Any) -> Any:
        found = await host.runtime.tools.threads.run(partial(check.function, **arguments))
        found = await found if inspect.isawaitable(found) else found
        return found if (found.text if isinstance(found, ToolResult) else found) else NOTHING

    return replace(
        check,
        name=name,
        function=run,
        effect="read",
        risk="green",
        external=False,
        timeout_s=settings.timeout_s,
    )


def rows_as_text(query: str, connection: Connection) -> str:
    """One line for each row. The query can only read."""
    database, deadline = connection.connection.driver_connection, time.monotonic() + MAX_QUERY_S
    assert isinstance(database, sqlite3.Connection)
    database.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
    )
    database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    cursor = database.cursor()
    try:
        rows = cursor.execute(query).fetchmany(MAX_ROWS + 1)
        names = [column[0] for column in cursor.description or ()]
    except sqlite3.Error as error:
        raise ToolError(
            f"The query failed: {error}. It must be one SELECT of under {MAX_QUERY_S} s."
        ) from None
    finally:
        cursor.close()
        database.set_authorizer(None)
        database.set_progress_handler(None, 0)
    lines = [", ".join(f"{name}: {value}" for name, value in zip(names, row, strict=True)) for row in rows]
    return "\n".join(lines if len(lines) <= MAX_ROWS else [*lines[:MAX_ROWS], "(and more)"])
