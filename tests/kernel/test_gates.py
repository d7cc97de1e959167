import asyncio

import pytest

import wakelog
from tests.support.scripts import lead, logged, playing, text_of, tool_results
from wakelog.testing import call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @wakelog.tool(risk="red")
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    return pay


@wakelog.gate(tools=["pay"])
def small(check):
    return wakelog.refuse("At most 100.") if check.arguments["cents"] > 100 else None


async def test_a_refusal_names_every_failed_gate_and_a_gate_that_fails_refuses(open_kernel, pay, paid):
    @wakelog.gate()
    def broken(check):
        raise KeyError("bug")

    @wakelog.gate()
    def confused(check):
        return False

    model = playing(call("pay", cents="500"))
    async with open_kernel(lead(model, pay, gates=[small, broken, confused])) as kernel:
        await kernel.run("lead", "go")
        [blocked] = await logged(kernel, "gate.blocked")
    assert blocked.data["gates"] == ["small", "broken", "confused"]
    assert "At most 100." in tool_results(model.requests[1])[0]
    assert paid == []


async def test_an_approval_survives_a_restart_and_is_used_once(open_kernel, pay, paid):
    model = playing(call("pay", cents=5), call("pay", cents=5))
    async with open_kernel(lead(model, pay)) as kernel:
        waiting = await kernel.run("lead", "go")
    async with open_kernel(lead(model, pay)) as kernel:
        await kernel.approve(waiting.position)
        await kernel.idle()
        assert paid == [5]
        assert len(await kernel.approvals()) == 1
        with pytest.raises(wakelog.Conflict):
            await kernel.approve(waiting.position)


async def test_the_gates_run_again_when_an_approval_is_used(open_kernel, pay, paid):
    model = playing(call("pay", cents=500))
    async with open_kernel(lead(model, pay)) as kernel:
        waiting = await kernel.run("lead", "go")
    async with open_kernel(lead(model, pay, gates=[small])) as kernel:
        await kernel.approve(waiting.position)
        await kernel.idle()
    assert paid == []
    assert "At most 100." in tool_results(model.requests[1])[0]


async def test_an_edited_call_runs_as_edited(open_kernel, pay, paid):
    async with open_kernel(lead(playing(call("pay", cents=90)), pay)) as kernel:
        await kernel.approve((await kernel.run("lead", "go")).position, arguments={"cents": 9})
        await kernel.idle()
    assert paid == [9]


async def test_a_denial_and_an_expiry_reach_the_model(open_kernel, clock, pay, paid):
    model = playing(call("pay", cents=1), call("pay", cents=2))
    async with open_kernel(lead(model, pay), clock=clock) as kernel:
        await kernel.deny((await kernel.run("lead", "go")).position, reason="Not today.")
        await kernel.idle()
        clock.advance(hours=24)
        await kernel.idle()
        assert len(await logged(kernel, "approval.expired")) == 1
    denied, expired = tool_results(model.requests[2])
    assert "Not today." in denied
    assert "in time" in expired
    assert paid == []


async def test_a_session_that_waits_for_approval_still_answers(open_kernel, pay, paid):
    model = playing(call("pay", cents=5), "meanwhile")
    async with open_kernel(lead(model, pay)) as kernel:
        waiting = await kernel.run("lead", "pay", session="s")
        assert (await kernel.run("lead", "and this?", session="s")).text == "meanwhile"
        await kernel.approve(waiting.position)
        await kernel.idle()
    assert paid == [5]
    assert "paid" in model.requests[2].messages[-1]["content"]


async def test_cancelling_withdraws_an_approval(open_kernel, pay, paid):
    async with open_kernel(lead(playing(call("pay", cents=5)), pay)) as kernel:
        waiting = await kernel.run("lead", "pay", session="s")
        await kernel.cancel("s")
        with pytest.raises(wakelog.Conflict):
            await kernel.approve(waiting.position)
        assert (await kernel.sessions())[0].status == "cancelled"


async def test_a_slow_gate_is_asked_once_and_its_model_call_is_logged(open_kernel):
    reviewer = playing("no")

    @wakelog.gate()
    async def review(check):
        opinion = await check.ask_model(reviewer, [{"role": "user", "content": "Fine?"}], "review")
        return wakelog.refuse("The reviewer said no.") if opinion == "no" else None

    def act() -> str:
        return "acted"

    model = playing(call("act"), call("act"))
    async with open_kernel(lead(model, act, gates=[review])) as kernel:
        await kernel.run("lead", "go", session="s")
        side = [event for event in await logged(kernel, "model.requested") if event.data["purpose"]]
        assert (await kernel.context("s", at=side[0].position)).messages == reviewer.requests[0].messages
    refused, acted = tool_results(model.requests[2])
    assert "said no" in refused
    assert (acted, len(reviewer.requests)) == ("acted", 2)


async def test_a_gate_that_hangs_refuses(open_kernel, pay, paid):
    gate = wakelog.Gate("stuck", lambda check: asyncio.Event().wait(), timeout_s=0.02)
    model = playing(call("pay", cents=1))
    async with open_kernel(lead(model, pay, gates=[gate])) as kernel:
        assert (await kernel.run("lead", "go")).ok
    assert "could not decide" in tool_results(model.requests[1])[0]


async def test_a_refused_input_never_reaches_the_model(open_kernel):
    gate = wakelog.Gate(
        "words", lambda check: wakelog.refuse("No.") if "bad" in check.text else None, "input"
    )
    model = playing()
    async with open_kernel(lead(model, gates=[gate])) as kernel:
        assert (await kernel.run("lead", "bad words", session="s")).status == "refused"
        assert (await kernel.run("lead", "kind words", session="s")).ok
    assert "bad words" not in text_of(model.requests[0])


@pytest.mark.parametrize(("replies", "status"), [(["x", "12"], "done"), (["x", "y", "z", "12"], "failed")])
async def test_a_refused_answer_goes_back_a_bounded_number_of_times(open_kernel, replies, status):
    gate = wakelog.Gate(
        "number", lambda c: None if c.text.isdigit() else wakelog.refuse("Digits only."), "answer"
    )
    model = playing(*replies)
    async with open_kernel(lead(model, gates=[gate])) as kernel:
        assert (await kernel.run("lead", "count")).status == status
    assert "Digits only." in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(("asker", "status"), [(None, "done"), ("stranger", "waiting")])
async def test_both_marks_and_an_external_call_need_a_person(open_kernel, asker, status):
    @wakelog.tool(effect="read", sensitive=True, untrusted=False)
    def salary() -> str:
        return "100"

    def post(text: str) -> str:
        return "posted"

    async with open_kernel(lead(playing(call("salary"), call("post", text="100")), salary, post)) as kernel:
        result = await kernel.run("lead", "go", asker=asker)
    assert result.status == status
    assert result.ok or "external=False" in result.reason
