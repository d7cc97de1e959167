"""A lead and a worker whose scripts depend on the request alone, so that they outlive a restart."""

import asyncio
import re

import wakelog
from tests.support.scripts import logged, text_of, tool_results
from wakelog.testing import FunctionModel, call


def relaying(request):
    """Repeats the last result that it was shown."""
    results = re.findall(r"has ended its task.*?<wakelog-untrusted[^>]*>\n(.*?)\n</", text_of(request), re.S)
    return f"Result: {results[-1]}" if results else "I have delegated."


def delegating(acceptance="It is a number.", then=relaying, name="lead", to="worker", tools=(), **brief):
    def script(request):
        model.requests.append(request)
        if not tool_results(request):
            return call("delegate", agent=to, task="Count the stock.", acceptance=acceptance, **brief)
        return then(request)

    model = FunctionModel(script)
    model.requests = []
    return wakelog.Agent(name, model, tools=["team", *tools])


def worker(model, *tools):
    return wakelog.Agent("worker", model, tools=tools, description="Counts things.")


def slow_worker(answer="42"):
    """It answers once the event is set."""
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return answer

    return go, worker(FunctionModel(script))


async def quiet(kernel, held=0):
    """Wait until nothing is in flight but `held` attempts. That can be a function."""
    runtime, calm = kernel.host.runtime, 0
    async with asyncio.timeout(30):
        while calm < 3:
            await asyncio.sleep(0.002)
            allowed = held() if callable(held) else held
            busy = runtime.ledger.busy or runtime.attempts.chores or len(runtime.attempts.flights) > allowed
            calm = 0 if busy else calm + 1


async def pass_time(kernel, clock, minutes, held=0, step=1):
    for _ in range(0, minutes, step):
        clock.advance(minutes=step)
        await quiet(kernel, held)


async def notices(kernel):
    return [event.data for event in await logged(kernel, "notice.raised")]


async def states(kernel, kind="task"):
    return [item.state for item in await kernel.pending(kind=kind, status="all")]
