"""Start-up, `verify` and a rollback on a log of 1,000,000 events, written by the real tool loop."""

import asyncio
from pathlib import Path
from time import perf_counter

import wakelog
from wakelog.testing import FunctionModel, ModelRequest, Reply, call

EVENTS = 1_000_000
ROLLED_BACK_EVENTS = 1000
STEPS = 25
SESSIONS_AT_ONCE = 50


@wakelog.tool(effect="read")
async def fetch(key: str) -> str:
    return f"The value of {key} is unchanged since the last look."


def _script(request: ModelRequest) -> Reply | str:
    """The sessions that get rolled back also write files."""
    step = sum(message["role"] == "tool" for message in request.messages)
    if step == STEPS:
        return "done"
    if request.session.startswith("last") and not step % 5:
        return call("write_file", path=f"{request.session}/{step}.txt", content=f"Step {step}.")
    return call("fetch", key=f"k{step}")


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    agents = [wakelog.Agent("lead", FunctionModel(_script), tools=[fetch, "files"])]
    data, config = folder / "data", {"workspace": {"path": str(folder / "workspace")}}
    async with wakelog.open(data, agents=agents, config=config) as kernel:
        last = kernel.host.log.store.last_position
        while last() < EVENTS * scale - ROLLED_BACK_EVENTS:
            await asyncio.gather(*(kernel.run("lead", "Fetch them all.") for _ in range(SESSIONS_AT_ONCE)))
        target = (await kernel.snapshot("good")).position
        while last() < target + ROLLED_BACK_EVENTS:
            await kernel.run("lead", "Fetch them all.", session=f"last{last()}")
        await kernel.idle()

    began = perf_counter()
    async with wakelog.open(data, agents=agents, config=config) as kernel:
        opened = perf_counter()
        plan = await kernel.rollback("good")
        rolled_back = perf_counter()
        checked = await kernel.verify()
        verified = perf_counter()
    if not (checked.ok and plan.ok and plan.files) or any((folder / "workspace").iterdir()):
        raise RuntimeError(f"The rollback or the check failed: {plan.problems} {checked.problem}")
    return {
        "events": checked.events,
        "start_up_s": opened - began,
        "rollback_of_1000_events_s": rolled_back - opened,
        "files_put_back": len(plan.files),
        "verify_events_per_s": checked.events / (verified - rolled_back),
    }
