"""In every order of result, deadline, cancel, compaction, rollback and kill, an item ends once, and truly."""

import asyncio
import random
import re
from collections import Counter
from contextlib import AsyncExitStack, suppress
from itertools import permutations, takewhile

import pytest

import wakelog
from tests.support.scripts import logged
from tests.support.team_fixtures import pass_time, quiet, worker
from wakelog.kernel.errors import Conflict
from wakelog.testing import FunctionModel, call, calls

SHELVES = ("a", "b")
EVENTS = ("result", "deadline", "cancel", "compact", "roll_back", "kill")


def lead_script(request):
    """It delegates when told to, and passes on each result that came since it last spoke."""
    news = takewhile(lambda message: message["role"] != "assistant", reversed(request.messages))
    text = "\n".join(str(message["content"]) for message in news)
    if not request.tools:
        return "A summary."
    if request.messages[-1]["role"] == "user" and "Start." in text and len(request.messages) < 5:
        brief = {"agent": "worker", "acceptance": "A number.", "due_minutes": 20}
        return calls(*(call("delegate", task=f"Shelf {shelf}.", **brief) for shelf in SHELVES))
    return " ".join(sorted(set(re.findall(r"count-of-\w|worker-\d+(?=:\n.*\nError)", text)))) or "Waiting."


class Day:
    def __init__(self, open_kernel, post, clock, seed):
        self.random, self.post, self.clock = random.Random(seed), post, clock
        self.go, self.working = {shelf: asyncio.Event() for shelf in SHELVES}, 0
        small = FunctionModel(lead_script, context_tokens=5000, max_output_tokens=500)
        agents = wakelog.Agent("lead", small, tools=["team"]), worker(FunctionModel(self.work))
        self.open = lambda: open_kernel(*agents, config=post.config(), clock=clock)
        self.stack = AsyncExitStack()

    async def work(self, request):
        shelf = re.search(r"Shelf (\w)", str(request.messages))[1]
        self.working += 1
        try:
            await self.go[shelf].wait()
        finally:
            self.working -= 1
        return f"count-of-{shelf}"

    async def rest(self):
        await quiet(self.kernel, lambda: self.working)

    async def play(self, order):
        async with self.stack:
            self.kernel = await self.stack.enter_async_context(self.open())
            self.marks = [1, (await self.kernel.run("lead", "Start.", session="s")).position]
            for name in order:
                await getattr(self, name)()
                if self.random.random() < 0.7:  # Otherwise the next one races with it.
                    await self.rest()
                self.marks.append(self.kernel.host.runtime.ledger.position)
            for go in self.go.values():
                go.set()
            await self.rest()
            await pass_time(self.kernel, self.clock, 90, step=30)
            await self.check()

    async def result(self):
        self.go[self.random.choice(SHELVES)].set()

    async def deadline(self):
        self.clock.advance(minutes=30)

    async def cancel(self):
        with suppress(Conflict):
            items = await self.kernel.pending(kind="task", status="all")
            await self.kernel.dismiss(self.random.choice(items).id, reason="Not needed.")

    async def compact(self):
        for _ in range(5):
            await self.rest()
            await self.kernel.submit("lead", "Some talk. " * 300, session="s")

    async def roll_back(self):
        await self.kernel.rollback(self.random.choice(self.marks), session="s")

    async def kill(self):
        """Attempts in flight are cut off, as by a kill."""
        await self.stack.aclose()
        self.kernel = await self.stack.enter_async_context(self.open())

    async def check(self):
        tasks = await self.kernel.pending(kind="task", status="all")
        endings = Counter(event.data["item"] for event in await logged(self.kernel, "pending.closed"))
        reports = Counter(event.data["child"] for event in await logged(self.kernel, "child.finished"))
        assert [(endings[task.id], reports[task.child]) for task in tasks] == [(1, 1)] * len(SHELVES)
        for task, shelf in zip(tasks, SHELVES, strict=True):
            # A rollback also stops a worker, and then that is the result.
            news = f"count-of-{shelf}|{task.child}(?![\\d,])"
            mailed = sum(bool(re.search(news, text)) for text in self.post.texts() if "overdue." not in text)
            assert task.state in ("delivered", "cancelled")
            assert mailed == 1 if task.state == "delivered" else mailed <= 1
            assert task.state == "delivered" or task.reason


@pytest.mark.parametrize("order", list(permutations(EVENTS[:3])), ids=" ".join)
async def test_result_deadline_and_cancel_in_any_order(open_kernel, post, clock, order):
    await Day(open_kernel, post, clock, 0).play(order)


@pytest.mark.parametrize("seed", range(10))
async def test_with_compaction_rollback_and_kill_too(open_kernel, post, clock, seed):
    await Day(open_kernel, post, clock, seed).play(random.Random(seed).sample([*EVENTS, "result"], 7))


async def test_compaction_keeps_the_open_tasks(open_kernel, post, clock):
    day = Day(open_kernel, post, clock, 0)
    async with day.open() as day.kernel:
        await day.kernel.run("lead", "Start.", session="s")
        await day.compact()
        await day.rest()
        shown = str((await day.kernel.context("s")).messages)
        assert "task from worker, picked up" in shown and "Shelf b." in shown
