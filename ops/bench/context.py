"""A long session in a small window: how much of each prompt repeats the start of the one before.

The model is scripted, and counts a token for every four bytes. It measures what it is sent by itself,
and refuses what is over its window. Requests made on the side count as repeating nothing.
"""

import random
from collections import Counter
from pathlib import Path
from time import process_time
from typing import Any

import orjson

import wakelog
from wakelog.adapters.operations.base import Upload
from wakelog.projections.caching import common_start
from wakelog.testing import FakeClock, FunctionModel, ModelError, ModelRequest, Reply, Usage, call, calls, say

WINDOW_TOKENS = 32_000
OUTPUT_TOKENS = 4096
STEPS = 2000
RESTARTS = 5
GOES_DOWN, STAYS_DOWN = 0.2, 0.7
"""The chance that a side request fails, after one that did not and after one that did."""
RULE = "Never offer a discount above 10%."
WORDS = ("order", "invoice", "parcel", "refund", "supplier", "Tuesday", "delayed", "total", "és", "számla")


class Scenario:
    """The model, the world that it acts on, and the count of what it was sent."""

    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self._last: list[bytes] = []
        self._down = False

    def prose(self, median_words: int) -> str:
        count = int(median_words * self.dice.lognormvariate(0, 1)) + 1
        return " ".join(self.dice.choices(WORDS, k=count)) + f" #{self.dice.randrange(10**6)}"

    def agent(self) -> wakelog.Agent:
        @wakelog.tool(effect="read", untrusted=False)
        async def look_up(query: str) -> str:
            """Search the shop's records."""
            return self.prose(5000 if self.dice.random() < 0.01 else 60)

        @wakelog.tool(external=False, untrusted=False, risk="green")
        async def book(entry: str) -> str:
            """Add an entry to the books."""
            return "Booked."

        model = FunctionModel(self._answer, context_tokens=WINDOW_TOKENS, max_output_tokens=OUTPUT_TOKENS)
        return wakelog.Agent(
            "lead", model=model, instructions="Run the shop.", tools=[look_up, book, "memory"]
        )

    def mail(self, number: int) -> Upload:
        thread = "In-Reply-To: <0@example.com>\nReferences: <0@example.com>\n" if number else ""
        headers = f"From: customer@example.com\nTo: lead@example.com\nMessage-ID: <{number}@example.com>\n"
        kind = "Content-Type: text/plain; charset=utf-8\n"
        return Upload("a.eml", f"{headers}{thread}{kind}Subject: Order\n\n{self.prose(80)}\n".encode())

    def _answer(self, request: ModelRequest) -> Reply:
        parts = [orjson.dumps(part) for part in (request.tools, *request.messages)]
        tokens = (size := sum(map(len, parts))) // 4
        self.counts["bytes"] += size
        if tokens > WINDOW_TOKENS - OUTPUT_TOKENS:
            self.counts["refused"] += 1
            raise ModelError("The prompt is too long.", "overflow", billed=False)
        reply = self._step(parts) if request.tools else self._aside()
        return Reply(reply.text, reply.calls, usage=Usage(tokens, cost_micros=0))

    def _step(self, parts: list[bytes]) -> Reply:
        same = parts[: common_start(parts, self._last)]
        self.counts["repeated"] += sum(map(len, same))
        self.counts["breaks"] += len(same) < len(self._last)
        self.counts["steps"] += 1
        self.counts["rule missing"] += not any(RULE.encode() in part for part in parts)
        self._last = parts
        if (roll := self.dice.random()) < 0.15:
            return say(self.prose(40))
        if roll < 0.18:
            return call("remember", text=self.prose(12)[:400], tier="warm")
        if roll < 0.25:
            return call("book", entry=self.prose(10))
        return calls(*(call("look_up", query=self.prose(3)) for _ in range(3 if roll < 0.35 else 1)))

    def _aside(self) -> Reply:
        self._down = self.dice.random() < (STAYS_DOWN if self._down else GOES_DOWN)
        if self._down:
            raise ModelError("The summariser is down.", "fatal", billed=False)
        return say(self.prose(400))


async def measure(folder: Path, scale: float = 1.0, seed: int = 1) -> dict[str, float]:
    scenario, clock, steps, began = Scenario(seed), FakeClock(), int(STEPS * scale), process_time()
    counts, session, mails = scenario.counts, "", 0
    (config := folder / "wakelog.toml").touch()
    options: dict[str, Any] = {"agents": [scenario.agent()], "clock": clock, "config": config}
    for life in range(1, RESTARTS + 2):
        async with wakelog.open(folder / "data", **options) as kernel:
            while counts["steps"] < steps * life // (RESTARTS + 1):
                clock.advance(minutes=scenario.dice.expovariate(1 / 30))
                if not session or scenario.dice.random() < 0.3:
                    # The session is a mail thread, in which the owner also speaks.
                    [fed] = await kernel.feed([scenario.mail(mails)], agent="lead")
                    session = fed.session or session
                    mails += 1
                    await kernel.idle(patience_s=0)
                    if mails == 1:
                        await kernel.pin_rule(session, RULE)
                        counts["rule missing"] = 0
                else:
                    if scenario.dice.random() < 0.3:
                        await kernel.memory.add(scenario.prose(12)[:400], public=True)
                    await kernel.run("lead", scenario.prose(20), session=session)
                await kernel.idle(patience_s=0)
    async with wakelog.open(folder / "data", mode="read") as kernel:
        causes = [use.reset for use in await kernel.cache(session) if use.reset]
        failures = await kernel.events(session, type="model.failed", limit=steps)
        writes = len(await kernel.events(type="memory.written", limit=steps))
    return {
        "steps": counts["steps"],
        "mails": mails,
        "memory_writes": writes,
        "failed_summaries": sum(event.data["purpose"] == "summary" for event in failures),
        "repeated_bytes_percent": 100 * counts["repeated"] / counts["bytes"],
        "refused_requests": counts["refused"],
        "requests_without_the_pinned_rule": counts["rule missing"],
        "resets": counts["breaks"],
        "resets_without_a_cause": counts["breaks"] - len(causes),
        **{
            f"resets_{layer.replace(' ', '_')}": sum(layer in cause for cause in causes)
            for layer in ("results cleared", "summarised", "turns dropped")
        },
        "cpu_s": process_time() - began,
    }
