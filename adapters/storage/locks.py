"""A lock that holds across all the workers on a log. A worker that dies loses it with its lease."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from wakelog.kernel.ports import Presence

RETRY_S = 0.01


class SharedLock:
    def __init__(self, presence: Presence | None, name: str) -> None:
        self._presence = presence
        self._name = name
        self._here = asyncio.Lock()
        # One thread, so that giving up always comes after a claim whose caller was cancelled.
        self._thread = ThreadPoolExecutor(1, f"wakelog-{name}")

    async def __aenter__(self) -> None:
        await self._here.acquire()
        try:
            while self._presence and not await self._ask(self._presence.claim):
                await asyncio.sleep(RETRY_S)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        if self._presence:
            # If this fails the connection is lost, and the lock with it.
            self._ask(self._presence.give_up).add_done_callback(asyncio.Future.exception)
        self._here.release()

    def _ask(self, method: Callable[[str], object]) -> "asyncio.Future[object]":
        return asyncio.get_running_loop().run_in_executor(self._thread, method, self._name)
