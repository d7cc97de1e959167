"""The wall clock."""

import asyncio
import time
from collections.abc import Callable

MAX_SLEEP_S = 30
"""The machine may be suspended, or its clock set, while we sleep."""


class SystemClock:
    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def call_at(self, at: int, callback: Callable[[], None]) -> Callable[[], None]:
        delay_s = min((at - self.now()) / 1000, MAX_SLEEP_S)
        return asyncio.get_running_loop().call_later(delay_s, callback).cancel
