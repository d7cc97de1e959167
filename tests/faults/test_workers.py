"""Two kernels on one PostgreSQL log."""

import asyncio

import pytest

import wakelog
from tests.support.scripts import lead, logged, playing, tool_results, until
from wakelog.testing import FunctionModel, call


@pytest.fixture
def worker(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr("wakelog.kernel.workers.SWEEP_EVERY_S", 0.1)
    monkeypatch.setattr("wakelog.adapters.host.DUTY_CHECK_S", 0.05)
    monkeypatch.chdir(tmp_path)

    def opened(*agents, config=None, **options):
        return wakelog.open(
            agents=agents, config={"store": {"url": postgres_url}, **(config or {})}, **options
        )

    return opened


async def test_a_living_workers_call_is_left_to_it(worker):
    go_on, sent = asyncio.Event(), []

    async def send() -> str:
        sent.append(1)
        await go_on.wait()
        return "sent"

    model = playing(call("send"))
    async with worker(lead(model, send)) as a:
        await a.submit("lead", "one", session="s")
        await until(lambda: sent)
        async with worker(lead(model, send)) as b:
            second = asyncio.create_task(b.run("lead", "two", session="s"))
            await asyncio.sleep(1.5)
            go_on.set()
            assert (await second).ok
            assert await logged(b, "tool.unknown") == []
    assert tool_results(model.requests[1]) == ["sent"]


async def test_what_a_worker_leaves_is_taken_over(worker):
    model = playing(lambda request: asyncio.Event().wait())
    async with worker(lead(model)) as survivor:
        async with worker(lead(model)) as leaver:
            await leaver.submit("lead", "go")
            await until(lambda: model.requests)
        async with worker(lead(model), mode="write") as recorder:
            await recorder.submit("lead", "go")

        async def both_done():
            return len(await survivor.sessions(status="done")) == 2

        await until(both_done)
    assert len(model.requests) == 3


async def test_the_budget_holds_across_workers(worker):
    paid = []

    @wakelog.tool(effect="read")
    async def look(n: int) -> int:
        return n

    def endless(request):
        paid.append(1)
        return call("look", n=len(paid))

    agent, config = lead(FunctionModel(endless, usd_per_call=0.01), look), {"budget": {"daily_usd": 0.5}}
    async with worker(agent, config=config) as a, worker(agent, config=config) as b:
        results = await asyncio.gather(*(kernel.run("lead", "go") for kernel in (a, b) * 5))
    assert {result.status for result in results} == {"waiting"}
    assert len(paid) == 60


async def test_a_duty_has_one_holder_and_passes_on(worker):
    holders = []

    def duty(name):
        async def hold():
            holders.append(name)
            await asyncio.Event().wait()

        return [lambda host: host.add_duty("mailbox", hold)]

    first = worker(features=duty("first"))
    await first.__aenter__()
    await until(lambda: holders)
    async with worker(features=duty("second")):
        await asyncio.sleep(0.3)
        assert holders == ["first"]
        await first.__aexit__(None, None, None)
        await until(lambda: holders == ["first", "second"])
