"""What 1,000 timers cost while none is due, and to start with."""

import asyncio
import time
from pathlib import Path

import wakelog
from wakelog.testing import FunctionModel

TIMERS = 1000
IDLE_S = 35
"""Longer than the clock ever sleeps, so that a wake-up is counted."""


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    """`scale` shortens the wait, and leaves the number of timers alone."""
    month = (time.gmtime().tm_mon + 5) % 12 + 1
    schedules = [
        {"cron": f"{n % 60} {n % 24} 1 {month} *", "timezone": "Europe/Budapest"}
        if n % 2
        else {"every": f"{n + 1}h"}
        for n in range(TIMERS)
    ]
    config = {"timers": {f"t{n}": schedule | {"prompt": "Look."} for n, schedule in enumerate(schedules)}}
    agents = [wakelog.Agent("lead", FunctionModel(lambda request: "done"))]
    async with wakelog.open(folder / "timers", agents=agents):
        pass  # Imports are not the timers' cost.
    began = time.perf_counter()
    async with wakelog.open(folder / "timers", agents=agents, config=config) as kernel:
        start_s = time.perf_counter() - began
        await kernel.idle()
        armed = len(await kernel.events(type="timer.armed", limit=TIMERS))
        began, cpu_began = time.perf_counter(), time.process_time()
        await asyncio.sleep(max(IDLE_S * scale, 1))
        share = (time.process_time() - cpu_began) / (time.perf_counter() - began)
    return {"timers_armed": armed, "idle_percent_of_a_core": 100 * share, "start_s": start_s}
