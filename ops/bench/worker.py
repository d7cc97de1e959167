"""The tool loop on Wakelog, as one process, with the same options and report as the peers' scripts.

A step is a model decision and a `once` tool that returns 1 KB. The model keeps no state: it counts
the results in the history that it is handed. Everything is the public API with its defaults.
"""

import asyncio
import hashlib
import json
import os
import resource
import signal
import time
from pathlib import Path
from typing import Any

import click

import wakelog
import wakelog.wiring  # Loaded before the clock starts, like a peer's imports.
from wakelog.testing import FunctionModel, ModelRequest, Reply, call, say


@click.command()
@click.option("--dir", "folder", type=Path, required=True)
@click.option("--variant", default="sync", help="sync or async, and +budget to keep one.")
@click.option("--steps", default=20)
@click.option("--sessions", default=1)
@click.option("--model-ms", default=0.0)
@click.option("--crash-at", default=0, help="SIGKILL ourselves in this tool call, after its effect.")
@click.option("--resume", is_flag=True)
def main(folder: Path, **options: Any) -> None:
    report = asyncio.run(_work(folder, **options))
    report["disk_bytes"] = sum(path.stat().st_size for path in (folder / "store").iterdir())
    report["rss_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(report))


async def _work(
    folder: Path,
    variant: str,
    steps: int,
    sessions: int,
    model_ms: float,
    crash_at: int,
    resume: bool,
) -> dict[str, Any]:
    keys: list[str] = []
    answered: list[str] = []

    def fetch(key: str) -> str:
        """Fetch a document."""
        keys.append(key)
        if len(keys) == crash_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return hashlib.shake_256(key.encode()).digest(456).hex(" ", 4)

    async def fetch_async(key: str) -> str:
        """Fetch a document."""
        return fetch(key)

    async def decide(request: ModelRequest) -> Reply:
        if model_ms:
            await asyncio.sleep(model_ms / 1000)
        seen = (len(request.messages) - 3) // 2  # After the system text, the time and the task.
        if seen < steps:
            return call("fetch", key=f"{request.session}-{seen + 1}")
        answered.append(request.session)
        return say("done")

    budget = variant.endswith("+budget")
    tool = wakelog.tool(fetch_async if variant.startswith("async") else fetch, name="fetch")
    model = FunctionModel(decide, usd_per_call=0.0001 if budget else 0)
    agent = wakelog.Agent("bench", model=model, tools=[tool], max_steps=steps + 1)
    config = {"budget": {"daily_usd": 100}} if budget else None
    opening = time.perf_counter()
    async with wakelog.open(folder / "store", agents=[agent], config=config, mode="run") as kernel:
        if not resume:
            await kernel.idle()  # Makes the tables, which counts as set-up for the peers too.
        began, cpu = time.perf_counter(), time.process_time()
        if resume:
            await kernel.resume()
        else:
            await asyncio.gather(*(kernel.run("bench", "Go.", session=f"s{n}") for n in range(sessions)))
        await kernel.idle()  # The clock stops only once the projections have caught up.
        wall_s, cpu_s = time.perf_counter() - began, time.process_time() - cpu
    ok = len(answered) == sessions and len(keys) == (0 if resume else steps * sessions)
    return {"ok": ok, "wall_s": wall_s, "cpu_s": cpu_s, "setup_s": began - opening}


if __name__ == "__main__":
    main()
