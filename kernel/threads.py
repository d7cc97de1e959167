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

QUICK_S = 0.0003
"""Waiting this long in place is cheaper than a trip through the event loop, and most tools are that quick."""


class _Job:
    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.context = contextvars.copy_context()
        self.result: Any = None
        self.error: BaseException | None = None
        self.running = threading.Lock()
        self.running.acquire()
        self.waiter: asyncio.Future[None] | None = None


class Threads:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._all: list[SimpleQueue[_Job | None]] = []

    async def run(self, function: Callable[[], Any]) -> Any:
        if self._idle:
            jobs = self._idle.pop()
        else:
            self._all.append(jobs := SimpleQueue())
            threading.Thread(target=self._serve, args=(jobs,), name="wakelog-tool", daemon=True).start()
        jobs.put(job := _Job(function))
        if not job.running.acquire(timeout=QUICK_S):
            job.waiter = asyncio.get_running_loop().create_future()
            if job.running.locked():  # Or it ended just now, too early to see the waiter.
                await job.waiter
        if job.error is None:
            return job.result
        if isinstance(job.error, Exception) and not isinstance(job.error, StopIteration):
            raise job.error
        raise RuntimeError(f"The tool raised {job.error!r}") from job.error

    def close(self) -> None:
        for jobs in self._all:
            jobs.put(None)

    def _serve(self, jobs: SimpleQueue[_Job | None]) -> None:
        while job := jobs.get():
            try:
                job.result = job.context.run(job.function)
            except BaseException as error:
                job.error = error
            self._idle.append(jobs)
            job.running.release()
            if waiter := job.waiter:
                with suppress(RuntimeError):  # The loop has closed.
                    waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
