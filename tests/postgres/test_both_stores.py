"""What other systems lost in storage. `--store postgres` runs these on PostgreSQL."""

import random

import wakelog
from tests.support.mail_fixtures import feed, letter
from tests.support.scripts import lead, logged, playing, tool_results
from wakelog.adapters.operations.base import Upload
from wakelog.kernel.models import Reply
from wakelog.testing import FunctionModel, ModelError, call


def stored_bytes(kernel, upto=2**62):
    return sum(
        len(stream) + len(topic) + len(state) for stream, _, topic, state in kernel.host.log.rows(0, upto)
    )


async def test_a_nul_from_any_side_is_stored_found_exported_and_replayed(open_kernel):
    @wakelog.tool(effect="read")
    def fetch() -> str:
        return "quince\0jam"

    model = playing(call("fetch"), "Read.", "Read.", call("search_mail", query="medlar"))
    async with open_kernel(lead(model, fetch, "mail")) as kernel:
        mail = await feed(kernel, letter("medlar\0jelly"))
        [hook] = await kernel.feed([Upload("hook.json", rb'{"fruit": "damson\u0000cheese"}')])
        await kernel.idle()
        for word, session in (("medlar", mail.session), ("quince", mail.session), ("damson", hook.session)):
            for format in ("wakelog", "openai", "atif"):
                assert f"{word}\ufffd" in str(await kernel.export(session, format=format))
        assert (await kernel.run("lead", "Search.")).ok
    assert "medlar\ufffdjelly" in tool_results(model.requests[-1])[0]


async def test_a_log_whose_tool_was_removed_lists_verifies_and_goes_on(open_kernel):
    @wakelog.tool(risk="red")
    def retired() -> str:
        return "done"

    async with open_kernel(lead(playing(call("retired"), "Done.", call("retired")), retired)) as kernel:
        await kernel.run("lead", "Go.", session="s")
        await kernel.approve((await kernel.approvals())[0].id)
        await kernel.idle()
        assert (await kernel.run("lead", "Again.", session="s")).status == "waiting"
    async with open_kernel(lead(model := playing())) as kernel:
        await kernel.approve((await kernel.approvals())[0].id)
        await kernel.idle()
        assert (await kernel.run("lead", "Hello.", session="s")).ok
        assert len(await logged(kernel, "tool.started")) == 1
        assert "retired" in tool_results(model.requests[-1])[-1]


async def test_the_log_grows_with_the_turns_and_not_with_their_square(open_kernel, monkeypatch):
    monkeypatch.setattr("tests.support.kernel_fixtures.check_request", lambda *request: None)
    positions = []

    @wakelog.tool(effect="read", untrusted=False)
    async def look(n: int) -> str:
        return f"Shelf {n} is in order."

    def script(request):
        positions.append(kernel.host.runtime.ledger.position)
        return call("look", n=len(positions)) if len(positions) <= 2000 else "done"

    model = FunctionModel(script, context_tokens=10**7)
    async with open_kernel(lead(model, look, max_steps=3000)) as kernel:
        assert (await kernel.run("lead", "Go.")).ok
        assert 1.9 < stored_bytes(kernel, positions[2000]) / stored_bytes(kernel, positions[1000]) < 2.1


async def test_ten_megabytes_that_come_three_times_are_stored_once(open_kernel):
    dump = random.Random(1).randbytes(5_000_000).hex()

    @wakelog.tool(effect="read", untrusted=False)
    async def fetch(n: int) -> str:
        return dump

    async with open_kernel(lead(playing(*(call("fetch", n=n) for n in range(3))), fetch)) as kernel:
        assert (await kernel.run("lead", "Go.")).ok
        assert 5_000_000 < stored_bytes(kernel) < 10_000_000


async def test_a_loop_a_heartbeat_summaries_and_retries_stay_under_the_stop_over_a_restart(
    open_kernel, clock
):
    paid = []

    @wakelog.tool(effect="read", untrusted=False)
    async def look(n: int) -> str:
        return f"Shelf {n} is in order."

    def endless(request):
        paid.append(request)
        if len(paid) % 17 == 0:
            raise ModelError("cut off", "transient", billed=True)
        return Reply("Hm. " * 200, call("look", n=len(paid)).calls) if request.tools else "A summary."

    agent = lead(FunctionModel(endless, usd_per_call=0.01, context_tokens=8000), look, max_steps=10**6)
    config = {"budget": {"daily_usd": 1}, "timers": {"beat": {"every": "1m", "prompt": "Look."}}}
    for _ in range(2):
        async with open_kernel(agent, config=config, clock=clock) as kernel:
            await kernel.submit("lead", "Go on.")
            for _ in range(10):
                clock.advance(minutes=1)
                await kernel.idle(patience_s=0)
            purposes = {event.data["purpose"] for event in await logged(kernel, "model.requested")}
            assert await logged(kernel, "timer.fired") and await logged(kernel, "model.failed")
    assert "summary" in purposes and len(paid) == 120
