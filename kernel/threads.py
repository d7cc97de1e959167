"""Threads for sync tools.

A stuck tool must neither starve the others nor keep the process from ending (P11), so the pool
grows on demand and its threads are daemons. The standard executor offers neither.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

Job = tuple[asyncio.Future[Any], contextvars.Context, Callable[[], Any]]


class Threads:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job | None]] = []
        self._all: list[SimpleQueue[Job | None]] = []

    def run(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        if self._idle:
            jobs = self._idle.pop()
        else:
            self._all.append(jobs := SimpleQueue())
            threading.Thread(target=self._serve, args=(jobs,), name="wakelog-tool", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        jobs.put((future, contextvars.copy_context(), function))
        return future

    def close(self) -> None:
        for jobs in self._all:
            jobs.put(None)

    def _serve(self, jobs: SimpleQueue[Job | None]) -> None:
        while job := jobs.get():
            future, context, function = job
            result = error = None
            try:
                result = context.run(function)
            except BaseException as raised:
                error = raised
            self._idle.append(jobs)
            with suppress(RuntimeError):  # The loop has closed.
                future.get_loop().call_soon_threadsafe(_resolve, future, result, error)


def _resolve(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, Exception) and not isinstance(error, StopIteration):
        future.set_exception(error)
    else:
        wrapped = RuntimeError(f"The tool raised {error!r}")
        wrapped.__cause__ = error
        future.set_exception(wrapped)
