"""What a patrol costs beside a long history, and what waiting sessions cost while they wait."""

import asyncio
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import wakelog
from wakelog.adapters.pending.items import Registry, close, find
from wakelog.kernel.intake import open_session
from wakelog.kernel.models import ModelRequest, Reply
from wakelog.kernel.transaction import Transaction
from wakelog.testing import FakeClock, FunctionModel, call

CLOSED, OPEN, WAITING = 100_000, 1000, 10_000
BATCH = 500
PATROLS = 9
IDLE_S = 35
"""Longer than the clock ever sleeps, so that a wake-up is counted."""


def _script(request: ModelRequest) -> Reply | str:
    if request.messages[-1]["role"] == "tool":
        return "I will wait."
    return call(
        "await_reply", about="The price", mail_from=f"{request.session}@example.com", within_hours=999
    )


def _agents() -> list[wakelog.Agent]:
    return [wakelog.Agent("lead", FunctionModel(_script), tools=["replies"])]


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    figures = await _patrol(folder / "patrol", round(CLOSED * scale))
    # Each in a new process, so that its memory is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        live = partial(_waiting_process, folder / "waiting")
        busy = await asyncio.wrap_future(pool.submit(live, round(WAITING * scale), 0))
        idle = await asyncio.wrap_future(pool.submit(live, 0, max(IDLE_S * scale, 1)))
    return figures | {
        "waiting_sessions": round(WAITING * scale),
        "waiting_idle_percent_of_a_core": idle["percent"],
        "waiting_process_peak_mb_after_restart": idle["peak_mb"],
        "waiting_process_peak_mb_while_taking_them_in": busy["peak_mb"],
    }


async def _patrol(folder: Path, closed: int) -> dict[str, float]:
    clock = FakeClock()
    async with wakelog.open(folder, agents=_agents(), clock=clock) as kernel:
        registry: Registry = kernel.host.parts[Registry]

        def fill(tx: Transaction) -> None:
            open_session(tx, "history", "lead")
            for _ in range(BATCH):
                registry.open(tx, "history", "tool", id := tx.position + 1, told=True)
                if item := find(tx, "history", id):
                    close(tx, item, "delivered")

        for _ in range(closed // BATCH):
            await kernel.host.runtime.transact(fill)
        await _start_waiting(kernel, OPEN)
        times = []
        for _ in range(PATROLS):
            began = time.perf_counter()
            clock.advance(minutes=30)
            await asyncio.gather(*kernel.host.runtime.attempts.chores)
            times.append(time.perf_counter() - began)
        began = time.perf_counter()
        await kernel.pending()
        listed_s = time.perf_counter() - began
        return {
            "closed_items": closed,
            "patrols_run": len(await kernel.events(type="wait.ended")),
            "patrol_median_ms": 1000 * median(times),
            "patrol_worst_ms": 1000 * max(times),
            "list_100_open_ms": 1000 * listed_s,
        }


async def _start_waiting(kernel: wakelog.Kernel, sessions: int) -> None:
    for start in range(0, sessions, 100):
        await asyncio.gather(*(kernel.run("lead", "Wait.") for _ in range(min(100, sessions - start))))
    await kernel.idle()


def _waiting_process(folder: Path, sessions: int, idle_s: float) -> dict[str, float]:
    async def live() -> float:
        async with wakelog.open(folder, agents=_agents()) as kernel:
            await _start_waiting(kernel, sessions)
            began = time.process_time()
            await asyncio.sleep(idle_s)
            return 100 * (time.process_time() - began) / (idle_s or 1)

    return {"percent": asyncio.run(live()), "peak_mb": _peak_mb()}


def _peak_mb() -> float:
    """Linux hands `ru_maxrss` down from the parent, so its own figure is preferred."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
