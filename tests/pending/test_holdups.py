"""Approvals, unknown effects, questions and slow tools are listed until they are dealt with."""

import pytest

import wakelog
from tests.support.scripts import lead, logged, playing
from tests.support.team_fixtures import notices, pass_time, states
from wakelog.kernel.errors import Conflict
from wakelog.kernel.tools import OutcomeUnknown, TryAgain
from wakelog.testing import call


@wakelog.tool(risk="red")
def wipe(disk: str) -> str:
    return "wiped"


async def test_an_approval_is_listed_under_the_id_that_approve_takes(open_kernel):
    async with open_kernel(lead(playing(call("wipe", disk="a")), wipe)) as kernel:
        await kernel.run("lead", "Wipe it.")
        (item,) = await kernel.pending(kind="approval")
        assert "wipe" in item.title and f"wakelog approve {item.id}" in item.advice
        granted = await kernel.approve(item.id)
        await kernel.idle()
        assert not await kernel.pending(kind="approval")
        assert [each.state for each in await kernel.pending(kind="approval", status="closed")] == ["resolved"]
        assert list(await kernel.pending(kind="approval", at=granted.position - 1)) == [item]


async def test_an_ordinary_run_writes_nothing_to_the_registry(open_kernel):
    async with open_kernel(lead(playing())) as kernel:
        await kernel.run("lead", "Hello.")
        await kernel.submit("lead", "Hello.")
        await kernel.submit("lead", {"event": "ping"})
        await kernel.idle()
        assert not [*await logged(kernel, "pending"), *await logged(kernel, "wait")]


async def test_an_approval_that_expires_or_is_dismissed_is_not_chased_as_well(open_kernel, clock):
    model = playing(call("wipe", disk="a"), call("wipe", disk="b"))
    async with open_kernel(lead(model, wipe), clock=clock) as kernel:
        await kernel.submit("lead", {"wipe": "both"})
        await kernel.idle()
        await pass_time(kernel, clock, 25 * 60, step=300)
        await kernel.dismiss((await kernel.pending())[0].id, reason="Keep it.")
        await kernel.idle()
        assert await states(kernel, "approval") == ["expired", "cancelled"]
        assert [each["topic"] for each in await notices(kernel)] == [
            "approval",
            "approval expired",
            "approval",
        ]
        assert not await logged(kernel, "tool.started")


async def test_an_unknown_effect_can_only_be_settled(open_kernel):
    @wakelog.tool
    def pay() -> str:
        raise OutcomeUnknown("The line went dead.")

    async with open_kernel(lead(playing(call("pay")), pay)) as kernel:
        await kernel.run("lead", "Pay.")
        (item,) = await kernel.pending()
        with pytest.raises(Conflict, match="settle"):
            await kernel.dismiss(item.id, reason="Never mind.")
        await kernel.settle(item.id, happened=True)
        assert await states(kernel, "unknown") == ["resolved"]


async def test_a_budget_stop_is_open_until_the_next_day(open_kernel, clock):
    agent, config = lead(playing(usd_per_call=1)), {"budget": {"daily_usd": 1}}
    async with open_kernel(agent, config=config, clock=clock) as kernel:
        for number in range(2):
            await kernel.submit("lead", {"number": number})
            await kernel.idle()
        assert [item.kind for item in await kernel.pending()] == ["budget"]
        await pass_time(kernel, clock, 24 * 60, step=720)
        assert await states(kernel, "budget") == ["resolved"]


async def test_a_tool_that_goes_on_for_hours_is_told_once(open_kernel, clock):
    @wakelog.tool(effect="idempotent")
    def export(context: wakelog.ToolContext) -> str:
        if context.attempt < 4:
            raise TryAgain("It is not ready.", 3600)
        return "ready"

    async with open_kernel(lead(playing(call("export")), export), clock=clock) as kernel:
        await kernel.submit("lead", {"export": "all"})
        await kernel.idle(patience_s=0)
        await pass_time(kernel, clock, 240, step=30)
        assert await states(kernel, "tool") == ["delivered"] and len(await notices(kernel)) == 1


async def test_a_question_is_open_until_answered_and_then_the_answer_is_owed(open_kernel, clock):
    model = playing(call("ask_owner", question="Red or blue?"), "I have asked.", "Blue it is.")
    async with open_kernel(lead(model, "owner"), clock=clock) as kernel:
        await kernel.run("lead", "Order paint.")
        (question,) = await kernel.pending()
        await kernel.mail.answer(question.id, "Blue.")
        await kernel.idle()
        (answer,) = await kernel.pending()
        assert (await kernel.collect(answer.id)).text == "Blue it is."
