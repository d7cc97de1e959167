"""An event loop with no real time and no threads, so that a seed fixes the order of everything."""

import asyncio
import contextvars
import selectors
from datetime import UTC, datetime

MAX_SIMULATED_S = 1000

current_worker = contextvars.ContextVar("current_worker", default=None)


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits and nothing is due"
        self.now += timeout
        if self.now > MAX_SIMULATED_S:
            self.now = 0
            raise TimeoutError(f"It never ends: {asyncio.all_tasks()}")
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(selector := _Selector())
        self.time = lambda: selector.now

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        if worker := current_worker.get():
            worker.tasks.append(task)
        return task


class VirtualClock:
    """Follows the loop's time, and can also jump."""

    def __init__(self):
        self.offset_ms = int(datetime(2027, 1, 4, 9, tzinfo=UTC).timestamp() * 1000)

    def now(self):
        return self.offset_ms + int(asyncio.get_running_loop().time() * 1000)

    def call_at(self, at, callback):
        return asyncio.get_running_loop().call_later(min((at - self.now() + 1) / 1000, 5), callback).cancel
