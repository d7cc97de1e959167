"""Memory and queries with a big log: 100,000 short sessions and a long one, over a million events.

The log is made by really running them. Queries go through Python, a real server and the command line.
"""

import asyncio
import resource
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Any

import orjson

import wakelog
from wakelog.adapters.http.client import Client
from wakelog.adapters.operations.catalogue import catalogue
from wakelog.adapters.storage.folder import DataFolder
from wakelog.testing import FunctionModel, ModelRequest, Reply, call, say

SESSIONS = 100_000
LONG_STEPS = 5000
AT_ONCE = 100
SAMPLES = 40
COMMAND = [sys.executable, "-m", "wakelog.ops"]

Query = tuple[str, dict[str, Any]]


@wakelog.tool(effect="read")
async def look(key: str) -> str:
    """Look something up."""
    return f"{key} is in stock. " * 10


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    sessions, steps = max(round(SESSIONS * scale), 10 * AT_ONCE), max(round(LONG_STEPS * scale), 10)

    def script(request: ModelRequest) -> Reply:
        wanted = steps if request.session == "long" else request.session.endswith(("0", "5"))
        return (
            call("look", key=str(len(request.messages)))
            if len(request.messages) < 3 + 2 * wanted
            else say("Done.")
        )

    agent = wakelog.Agent(
        "lead", FunctionModel(script, usd_per_call=0.001), tools=[look], max_steps=steps + 1
    )
    figures: dict[str, float] = {}
    async with wakelog.open(folder / ".wakelog", agents=[agent]) as kernel:
        began = time.perf_counter()
        for first in range(0, sessions, AT_ONCE):
            names = map(str, range(first, first + AT_ONCE))
            await asyncio.gather(*(kernel.run("lead", f"Order {n}?", session=f"s{n}", id=n) for n in names))
            if first + AT_ONCE in (sessions // 10, sessions // 2, sessions):
                peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                figures[f"peak MB after {first + AT_ONCE:,} sessions"] = peak_mb
        figures["whole sessions a second"] = sessions / (time.perf_counter() - began)
        await kernel.run("lead", "Look it all up.", session="long")
        await kernel.idle()
        figures["events"] = last = (await kernel.about()).position
        queries = _queries(sessions, last)
        entries = {entry.name: entry for entry in catalogue(wakelog.Kernel)}
        figures |= await _timed("Python", queries, lambda name, given: entries[name].bound(kernel)(**given))
    (folder / "wakelog.toml").touch()
    serve = [*COMMAND, "serve", "--port", "0", "--json"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE) as server:
        assert server.stdout
        client = Client(DataFolder(folder / ".wakelog"), orjson.loads(server.stdout.readline())["url"])
        try:
            figures |= await _timed("HTTP", queries, lambda name, given: client.call(entries[name], given))
        finally:
            await client.http.aclose()
            server.terminate()
    for words in ("log --limit 50", "log s10", "pending", "sessions --limit 50"):
        figures[f"wakelog {words}, ms"] = median(_command_ms(folder, words) for _ in range(7))
    return figures


def _queries(sessions: int, last: int) -> dict[str, Callable[[], Query]]:
    chance = Random(1)
    position, number = partial(chance.randint, last // 10, last), partial(chance.randrange, sessions)
    return {
        "events": lambda: ("events", {"after": position()}),
        "events by type": lambda: ("events", {"type": "tool", "after": position()}),
        "a session's events": lambda: ("events", {"session": f"s{number()}"}),
        "the long session's newest events": lambda: ("events", {"session": "long", "newest": True}),
        "sessions": lambda: ("sessions", {"newest": True}),
        "sessions by status": lambda: ("sessions", {"status": "failed"}),
        "sessions by input id": lambda: ("sessions", {"input_id": str(number())}),
        "context": lambda: ("context", {"session": f"s{number()}"}),
        "why": lambda: ("why", {"position": chance.randint(1, last // 2)}),
        "pending": lambda: ("pending", {}),
        "approvals": lambda: ("approvals", {}),
        "spend": lambda: ("spend", {}),
        "audit": lambda: ("audit", {"after": position()}),
        "sessions as of": lambda: ("sessions", {"newest": True, "at": position()}),
        "pending as of": lambda: ("pending", {"at": position()}),
        "approvals as of": lambda: ("approvals", {"at": position()}),
        "spend as of": lambda: ("spend", {"at": position()}),
    }


async def _timed(
    face: str, queries: dict[str, Callable[[], Query]], ask: Callable[[str, dict[str, Any]], Awaitable[Any]]
) -> dict[str, float]:
    figures = {}
    for label, make in queries.items():
        times = []
        for _ in range(SAMPLES):
            began = time.perf_counter()
            await ask(*make())
            times.append(time.perf_counter() - began)
        figures[f"{face}: {label}, p95 ms"] = quantiles(times, n=20)[-1] * 1000
    return figures


def _command_ms(folder: Path, words: str) -> float:
    began = time.perf_counter()
    subprocess.run([*COMMAND, *words.split()], cwd=folder, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000
