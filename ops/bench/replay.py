"""Replay against the live tool loop that recorded it, and what-if over the same history."""

from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

import wakelog
from wakelog.testing import FunctionModel, ModelRequest, Reply, call, say

STEPS = 1000
ROUNDS = 5


@wakelog.tool(effect="read")
async def fetch(key: str) -> str:
    return f"The value of {key}."


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    """The model and the tool take no time, so the live loop is as fast as it can be."""
    steps, keys = max(int(STEPS * scale), 10), count(1)

    async def script(request: ModelRequest) -> Reply:
        return call("fetch", key=f"k{key}") if (key := next(keys)) % steps else say("done")

    async def rate(work: Callable[[str], Awaitable[bool]], session: str) -> float:
        began = perf_counter()
        if not await work(session):
            raise RuntimeError(f"{work.__name__} went wrong in {session}.")
        return steps / (perf_counter() - began)

    agent = wakelog.Agent("lead", FunctionModel(script), tools=[fetch], max_steps=steps)
    async with wakelog.open(folder / "replay", agents=[agent]) as kernel:

        async def live(session: str) -> bool:
            return (await kernel.run("lead", "Fetch them.", session=session)).ok

        async def replay(session: str) -> bool:
            return (await kernel.replay(session))[0].identical

        rounds = []
        for session in map(str, range(ROUNDS)):
            recorded = await rate(live, session)
            await kernel.idle()
            rounds.append((recorded, await rate(replay, session)))
        began = perf_counter()
        if not all(each.identical for each in await kernel.what_if()):
            raise RuntimeError("Unchanged rules made a difference.")
        what_if = ROUNDS * steps / (perf_counter() - began)
    return {
        "live_steps_per_s": median(recorded for recorded, _ in rounds),
        "replay_steps_per_s": median(replayed for _, replayed in rounds),
        "replay_times_live": median(replayed / recorded for recorded, replayed in rounds),
        "what_if_steps_per_s": what_if,
    }
