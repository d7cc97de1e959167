"""How long the whole default gate pipeline takes over a call, timed inside a real tool loop."""

import statistics
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import wakelog
from wakelog.testing import FunctionModel, Reply, call

CALLS = 5000
REQUEST = "Read the orders, and send each summary to sales@example.org."
BODY = "Order 10482 of 4 January was packed today, and leaves the warehouse at 16:30. " * 6


@wakelog.tool(effect="read", sensitive=True)
async def read(key: str, text: str) -> str:
    return key


@wakelog.tool(recipients=lambda check: ["sales@example.org"])
async def send(key: str, text: str) -> str:
    return key


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    """Each call has about 500 bytes of arguments. `both_marks` is the longest way that needs nobody."""
    cases = {"green": ("read", "read"), "yellow": ("send", "send"), "both_marks": ("read", "send")}
    figures = {}
    for name, tools in cases.items():
        times_s = await _times_s(folder / name, *tools, calls=max(int(CALLS * scale), 100))
        figures[f"{name}_p50_ms"] = statistics.median(times_s) * 1000
        figures[f"{name}_p99_ms"] = statistics.quantiles(times_s, n=100)[-1] * 1000
    return figures


async def _times_s(folder: Path, first: str, rest: str, calls: int) -> list[float]:
    numbers = count()
    times_s: list[float] = []

    def script(request: object) -> Reply | str:
        number = next(numbers)
        return call(rest if number else first, key=f"k{number}", text=BODY) if number < calls else "done"

    agent = wakelog.Agent("lead", FunctionModel(script), tools=[read, send], max_steps=calls + 1)
    async with wakelog.open(folder, agents=[agent]) as kernel:
        pipeline = kernel.host.runtime.pipeline
        judge = pipeline.judge

        def timed(check: wakelog.Check) -> Any:
            began = perf_counter()
            judged = judge(check)
            if check.stage == "call":
                times_s.append(perf_counter() - began)
            return judged

        pipeline.judge = timed  # type: ignore[method-assign]
        if not (result := await kernel.run("lead", REQUEST)).ok or len(times_s) != calls:
            raise RuntimeError(f"The calls did not all pass: {result}")
    return times_s
