import asyncio

import wakelog
from tests.support.scripts import lead, logged, playing, until
from wakelog.testing import FunctionModel, call

ONE_DOLLAR = {"budget": {"daily_usd": 1}}


@wakelog.tool(effect="read")
def look(n: int) -> int:
    return n


async def test_racing_sessions_and_restarts_never_pass_the_stop_and_go_on_next_day(open_kernel, clock):
    paid = []

    async def endless(request):
        paid.append(0.1)
        await asyncio.sleep(0)
        return call("look", n=len(paid))

    agent = lead(FunctionModel(endless, usd_per_call=0.1), look)
    for _ in range(2):
        async with open_kernel(agent, config=ONE_DOLLAR, clock=clock) as kernel:
            await asyncio.gather(*(kernel.submit("lead", "go") for _ in range(5)))
            await kernel.idle(patience_s=0)
            assert len(paid) == 12
    async with open_kernel(agent, config=ONE_DOLLAR, clock=clock) as kernel:
        assert await logged(kernel, "budget.stopped")
        clock.advance(days=1)
        await kernel.idle(patience_s=0)
        assert len(paid) == 24


async def test_an_attempt_cut_off_by_a_restart_is_charged_its_whole_reservation(open_kernel):
    model = playing(lambda request: asyncio.Event().wait(), usd_per_call=0.25)
    async with open_kernel(lead(model)) as kernel:
        await kernel.submit("lead", "go")
        await until(lambda: model.requests)
    async with open_kernel(lead(model)) as kernel:
        await kernel.idle()
        assert (await kernel.sessions())[0].cost_micros == 500_000


async def test_a_model_with_no_price_is_refused_under_a_budget(open_kernel, provider):
    config = ONE_DOLLAR | {"models": {"main": provider.settings("openai", usd_per_million=None)}}
    async with open_kernel(lead("main"), config=config) as kernel:
        result = await kernel.run("lead", "go")
    assert result.status == "failed"
    assert "usd_per_million" in result.reason
    assert provider.requests == []
