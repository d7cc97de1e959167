import pytest

import wakelog
from tests.support.scripts import lead, logged, playing
from tests.support.shop_fixtures import small_refunds, upload
from wakelog.kernel.events.tools import ToolStarted
from wakelog.kernel.folds import Fold
from wakelog.kernel.intake import tell_owner
from wakelog.testing import call


def refunds(*cents):
    return playing(*(call("refund", order=str(amount), cents=amount) for amount in cents))


def rulings(replays):
    return [(c.tool or c.stage, c.was, c.now) for replay in replays for c in replay.changes]


async def test_unchanged_rules_change_nothing(open_kernel, shop):
    closing = call("close_account", customer="c")
    model = playing(*[call("refund", order="1", cents=cents) for cents in (500, 5, 5)], closing, closing)
    async with open_kernel(shop.agent(model, gates=[small_refunds])) as kernel:
        await kernel.approve((await kernel.run("lead", "Go.", session="s")).position)
        await kernel.idle()
        await kernel.deny((await kernel.approvals())[0].id)
        await kernel.idle()
        await kernel.fork("s", instructions="Other.")
        assert all(replay.identical for replay in await kernel.what_if())
        assert all(replay.identical for replay in await kernel.what_if(upload(await kernel.export("s"))))


async def test_each_kind_of_changed_ruling_is_reported_and_nothing_runs_or_is_written(
    open_kernel, shop, tmp_path
):
    @wakelog.gate(tools=["refund"])
    def picky(check):
        tell_owner(check.tx, None, "test", "", "")
        return {1: wakelog.refuse("Too small."), 2: wakelog.ask("Odd.")}.get(check.arguments["cents"])

    rude = wakelog.Gate("rude", lambda check: wakelog.refuse("No."), "answer")
    shy = wakelog.Gate("shy", lambda check: wakelog.ask("Who?"), "input")
    model = refunds(1, 2, 3, 500)
    async with open_kernel(shop.agent(model, gates=[small_refunds])) as kernel:
        await kernel.run("lead", "Go.")
        await kernel.idle()
        before = len(await logged(kernel)), len(shop.done), len(model.requests), set(tmp_path.rglob("*"))
        [replay] = await kernel.what_if(agents=[shop.agent(model, gates=[picky, rude, shy])])
        assert before == (
            len(await logged(kernel)),
            len(shop.done),
            len(model.requests),
            set(tmp_path.rglob("*")),
        )
    assert not replay.identical and replay.difference == ""
    assert rulings([replay]) == [
        ("input", "allowed", "needs approval"),
        ("refund", "allowed", "blocked"),
        ("refund", "allowed", "needs approval"),
        ("refund", "blocked", "allowed"),
        ("answer", "allowed", "blocked"),
    ]
    assert [change.gates for change in replay.changes[1:4]] == [("picky",), ("picky",), ("small_refunds",)]


async def test_a_gate_sees_the_folds_and_the_clock_as_they_were(open_kernel, shop, clock):
    count = Fold("count", "world", int, (ToolStarted,), lambda record: ("",), lambda n, record: (n or 0) + 1)
    seen, start = [], clock.now()
    watch = wakelog.Gate("watch", lambda check: seen.append((check.tx.get(count, ""), check.tx.now - start)))
    model = playing(*(reply for n in "123" for reply in (call("refund", order=n, cents=1), "Done.")))
    features = [lambda host: host.runtime.ledger.folds.add(count)]
    async with open_kernel(shop.agent(model), features=features, clock=clock) as kernel:
        for session in "abc":
            await kernel.run("lead", "Go.", session=session)
            clock.advance(seconds=1)
        await kernel.what_if(agents=[shop.agent(model, gates=[watch])])
        await kernel.what_if("b", agents=[shop.agent(model, gates=[watch])])
    assert seen == [(None, 0), (1, 1000), (2, 2000), (1, 1000)]


async def test_a_slow_gate_keeps_its_verdict_or_is_reported_and_is_never_run(open_kernel, shop):
    asked = []

    async def review(check):
        asked.append(check.id)
        return wakelog.refuse("No.") if check.arguments["cents"] == 2 else None

    old, new = wakelog.Gate("old", review), wakelog.Gate("new", review)
    async with open_kernel(shop.agent(model := refunds(1, 2, 500), gates=[old])) as kernel:
        await kernel.run("lead", "Go.")
        [replay] = await kernel.what_if(agents=[shop.agent(model, gates=[old, new, small_refunds])])
    assert len(asked) == 3
    assert replay.not_evaluated == ("new",)
    assert rulings([replay]) == [("refund", "allowed", "blocked")]


async def test_another_prompt_tool_set_or_limit_is_a_readable_difference(open_kernel, shop):
    async with open_kernel(shop.agent(model := refunds(1, 2))) as kernel:
        await kernel.run("lead", "Go.")
        [prompt] = await kernel.what_if(agents=[shop.agent(model, instructions="You run a shop.\nBe kind.")])
        [limit] = await kernel.what_if(agents=[shop.agent(model, max_steps=2)])
        [renamed] = await kernel.what_if(agents=[shop.agent(playing(name="newer"))])
        del shop.tools[1]
        [tools] = await kernel.what_if(agents=[shop.agent(model)])
    assert "\n You run a shop.\n-Be brief.\n+Be kind.\n" in prompt.difference
    assert "limit of 2 steps" in limit.difference
    assert (
        "\n-tool refund: {" in tools.difference and rulings([tools]) == [("refund", "allowed", "blocked")] * 2
    )
    assert renamed.identical


async def test_new_rules_can_be_tried_on_an_import(open_kernel, shop):
    function = {"name": "refund", "arguments": '{"order": "1", "cents": 900}'}
    made = [{"id": "a", "function": function}, {"id": "b", "function": {"name": "unheard_of"}}]
    file = upload([{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": made}])
    async with open_kernel(shop.agent(playing(), gates=[small_refunds])) as kernel:
        assert rulings(await kernel.what_if(file)) == [("refund", "allowed", "blocked")]


async def test_the_operation_loads_no_config_from_where_an_agent_can_write(open_kernel):
    async with open_kernel(lead(playing())) as kernel:
        with pytest.raises(wakelog.BadInput, match="must be a file in"):
            await kernel.replay(config="workspace/new.toml")


async def test_a_smaller_budget_shows_where_a_session_would_have_stopped(open_kernel, shop):
    model = playing(*[call("look_up", order=str(n)) for n in range(4)], usd_per_call=0.5)
    async with open_kernel(shop.agent(model)) as kernel:
        await kernel.run("lead", "Go.")
        [replay] = await kernel.what_if(config={"budget": {"daily_usd": 1}})
    assert [(change.subject, change.now, change.gates) for change in replay.changes] == [
        ("step3", "blocked", ("budget",))
    ]


async def test_what_features_add_to_an_agent_is_no_difference(open_kernel, shop, tmp_path):
    model = playing(
        call("remember", text="Ships on Fridays.", tier="hot"),
        call("write_file", path="a.txt", content="A"),
        call("close_account", customer="c"),
    )
    shop.tools += ["memory", "files", "timers"]
    async with open_kernel(shop.agent(model, options={"pinned": ["Be fair."]})) as kernel:
        await kernel.memory.add("We sell tea.", tier="hot", key="trade")
        await kernel.grant("close_account")
        assert (await kernel.run("lead", "Go.", session="s")).ok
        (tmp_path / "workspace" / "a.txt").unlink()
        replays = await kernel.what_if() + await kernel.what_if(upload(await kernel.export("s")))
        closing = (await logged(kernel, "tool.started"))[-1]
        chain = [event.type for event in await kernel.why(closing.position)]
    assert [replay for replay in replays if not replay.identical] == []
    assert not (tmp_path / "workspace" / "a.txt").exists()
    assert (chain[1], chain[-1]) == ("standing.granted", "message.received")


async def test_a_tool_that_only_a_server_could_list_is_reported_and_no_difference(open_kernel, shop):
    def remote(host):
        host.toolsets["remote"] = lambda agent: [] if host.mode == "rehearse" else shop.tools[1:]
        host.on_rehearse.append(lambda tx: False)

    async with open_kernel(lead(refunds(5), shop.tools[0], "remote"), features=[remote]) as kernel:
        await kernel.run("lead", "Go.")
        [replay] = await kernel.what_if()
    assert replay.identical and replay.not_evaluated == ("the tool refund",)
