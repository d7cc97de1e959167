import asyncio

import pytest

import wakelog
from tests.support.scripts import lead, logged, playing, text_of, tool_results, until
from wakelog.testing import call


def slow_sender(sent, go_on):
    @wakelog.tool(timeout_s=0.02)
    async def send(to: str) -> str:
        sent.append(to)
        if len(sent) == 1:
            await go_on.wait()
        return "really sent"

    return send


async def test_a_once_call_that_times_out_is_unknown_until_its_late_result(open_kernel):
    sent, go_on = [], asyncio.Event()
    model = playing(call("send", to="a"))
    async with open_kernel(lead(model, slow_sender(sent, go_on))) as kernel:
        await kernel.run("lead", "go", session="s")
        assert (await kernel.sessions())[0].unknown == 1
        go_on.set()
        await until(lambda: len(model.requests) == 3)
        assert (await kernel.sessions())[0].unknown == 0
    [result] = tool_results(model.requests[2])
    assert result.startswith("Outcome unknown")
    assert "really sent" in model.requests[2].messages[-1]["content"]
    assert sent == ["a"]


async def test_a_late_result_that_the_model_has_not_seen_does_not_let_its_repeat_through(open_kernel):
    sent, go_on = [], asyncio.Event()

    async def repeat_after_the_late_result(request):
        go_on.set()
        await until(lambda: logged(kernel, "tool.finished"))
        return call("send", to="a")

    model = playing(call("send", to="a"), repeat_after_the_late_result)
    async with open_kernel(lead(model, slow_sender(sent, go_on))) as kernel:
        await kernel.run("lead", "go")
        await kernel.idle()
        assert len(await kernel.approvals()) == 1
    assert sent == ["a"]


async def test_an_unsettled_call_needs_approval_here_and_its_repeat_anywhere(open_kernel):
    sent = []
    model = playing(call("send", to="a"), call("send", to="b"), call("send", to="a"), call("send", to="c"))
    async with open_kernel(lead(model, slow_sender(sent, asyncio.Event()))) as kernel:
        statuses = [(await kernel.run("lead", "go")).status for _ in range(3)]
    assert statuses == ["waiting", "waiting", "done"]
    assert sent == ["a", "c"]


async def test_settling_tells_the_model_and_lifts_the_need_for_approval(open_kernel):
    sent = []
    model = playing(call("send", to="a"), "unsure", call("send", to="a"))
    async with open_kernel(lead(model, slow_sender(sent, asyncio.Event()))) as kernel:
        await kernel.run("lead", "go")
        [unknown] = await logged(kernel, "tool.unknown")
        await kernel.settle(unknown.position, happened=False)
        await kernel.idle()
        with pytest.raises(wakelog.Conflict):
            await kernel.settle(unknown.position, happened=True)
    assert "did not take effect" in text_of(model.requests[2])
    assert sent == ["a", "a"]


async def test_an_idempotent_call_is_rerun_with_the_same_key(open_kernel):
    keys = []

    @wakelog.tool(effect="idempotent")
    async def charge(context: wakelog.ToolContext) -> str:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "charged"

    agent = lead(playing(call("charge"), call("charge")), charge)
    async with open_kernel(agent) as kernel:
        await kernel.submit("lead", "go")
        await until(lambda: keys)
    async with open_kernel(agent) as kernel:
        await kernel.idle()
    assert keys[0] == keys[1] != keys[2]


async def test_a_business_key_is_used_once_for_good_unless_the_call_did_nothing(open_kernel):
    refunds = []

    @wakelog.tool(business_key=lambda arguments: arguments["order"])
    def refund(order: str, cents: int) -> str:
        if cents > 100:
            raise wakelog.ToolError("Too much.")
        refunds.append(cents)
        return "refunded"

    model = playing(
        *(call("refund", order="7", cents=n) for n in (500, 50)), "ok", call("refund", order="7", cents=60)
    )
    for _ in range(2):
        async with open_kernel(lead(model, refund)) as kernel:
            await kernel.run("lead", "go")
    assert refunds == [50]
    assert "only once" in tool_results(model.requests[-1])[0]


async def test_a_call_that_certainly_did_nothing_is_tried_again_later(open_kernel, clock):
    def post(context: wakelog.ToolContext) -> str:
        if context.attempt == 1:
            raise wakelog.TryAgain("Server busy.", after_s=300)
        return "posted"

    model = playing(call("post"))
    async with open_kernel(lead(model, post), clock=clock) as kernel:
        await kernel.submit("lead", "go")
        await kernel.idle(patience_s=0)
        assert len(model.requests) == 1
        clock.advance(minutes=5)
        await kernel.idle(patience_s=0)
    assert tool_results(model.requests[1]) == ["posted"]


async def test_closing_lets_an_effect_finish(open_kernel):
    async def send() -> str:
        await asyncio.sleep(0.2)
        return "sent"

    model = playing(call("send"))
    async with open_kernel(lead(model, send)) as kernel:
        await kernel.submit("lead", "go")
        await until(lambda: logged(kernel, "tool.started"))
    async with open_kernel(lead(model, send)) as kernel:
        await kernel.idle()
    assert tool_results(model.requests[1]) == ["sent"]
