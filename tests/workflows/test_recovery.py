"""A workflow goes on after a kill at any commit, repeats no effect, and starts from any kind of input."""

import asyncio
import json
import signal

import wakelog
from tests.support.scripts import logged, tool_results, until
from wakelog.adapters.storage.memory import MemoryStore
from wakelog.testing import FakeClock, FunctionModel, call


class Commits(MemoryStore):
    def __init__(self, rows=()):
        super().__init__()
        self.ends = []
        if rows:
            super().append(rows)

    def append(self, rows):
        super().append(rows)
        self.ends.append(len(self.rows))


def cast(effects):
    @wakelog.tool(external=False, untrusted=False)
    async def act(what: str) -> str:
        effects.append(what)
        return what

    @wakelog.workflow(tools=[act])
    async def inner(flow, what: str):
        await flow.sleep(60)
        return await flow.call(act, what=what)

    @wakelog.workflow(tools=[act])
    async def outer(flow):
        first = await flow.call(act, what="a")
        both = await asyncio.gather(flow.call(act, what="b"), flow.ask("helper", "Do c."))
        await flow.approve("And d?")
        return [first, *both, await flow.call(act, what=(await flow.receive()).text)]

    model = FunctionModel(lambda request: (tool_results(request) or [call("inner", what="c")])[0])
    return outer, wakelog.Agent("helper", model, tools=[inner])


async def see_through(kernel, clock):
    """Play the owner until the run ends."""
    await kernel.submit("outer", "Go.", session="s", id="start")
    for _ in range(10):
        await kernel.idle(patience_s=0)
        if finished := await logged(kernel, "run.finished", "s"):
            return finished[0].data["text"]
        settled = {(event.session, event.data["id"]) for event in await logged(kernel, "tool.settled")}
        for event in await logged(kernel, "tool.unknown"):
            if (event.session, event.data["id"]) not in settled:
                await kernel.settle(event.position, happened=True, detail=event.data["arguments"]["what"])
        for approval in await kernel.approvals():
            await kernel.approve(approval.id)
        if await logged(kernel, "workflow.awaits_input"):
            await kernel.submit("outer", "d", session="s", id="answer")
        clock.advance(seconds=60)
    raise AssertionError("The run did not end.")


async def test_a_kill_at_any_commit_changes_neither_the_answer_nor_the_effects(tmp_path):
    async def run(name, rows):
        store, clock, effects = Commits(rows), FakeClock(), []
        async with wakelog.open(tmp_path / name, agents=cast(effects), store=store, clock=clock) as kernel:
            started = [e for e in await logged(kernel, "tool.started") if e.position <= len(rows)]
            permitted = [event.data["arguments"]["what"] for event in started if event.data["tool"] == "act"]
            assert await see_through(kernel, clock) == '["a","b","c","d"]'
            assert sorted(permitted + effects) == list("abcd")
            assert all(replay.identical for replay in await kernel.replay())
            assert (
                not await logged(kernel, "fault.recorded")
                and len(await logged(kernel, "child.finished")) == 2
            )
        return store

    whole = await run("whole", [])
    assert len(whole.ends) > 10
    for end in whole.ends:
        await run(f"cut{end}", whole.rows[:end])


SHOP = """
import os, pathlib, signal, wakelog
pathlib.Path("imported").touch()

@wakelog.tool(external=False)
def note(text: str):
    with open("notes", "a") as notes:
        print(text, file=notes)

@wakelog.tool(effect="read")
def crash_once():
    if not os.path.exists("crashed"):
        pathlib.Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)

@wakelog.workflow(tools=[note, crash_once])
async def refund(flow, order: str):
    await flow.call(note, text="checked " + order)
    await flow.call(crash_once)
    await flow.approve("Refund?")
    await flow.call(note, text="refunded")
"""


def test_from_the_command_line_through_a_real_kill_and_a_change_of_code(cli):
    cli.write("shop.py", SHOP)
    cli.write("wakelog.toml", '[workflows]\nrefund = "shop:refund"')
    cli.write("order.json", json.dumps({"order": "A-1"}))
    cli("feed", "order.json", code=-signal.SIGKILL)
    cli.write("shop.py", SHOP.replace("refunded", "paid back"))
    cli("resume")
    (cli.folder / "imported").unlink()
    assert "has changed" in cli.json("workflows", code=1)[0]["problem"]
    assert not (cli.folder / "imported").exists()
    cli("workflows", "accept", "refund")
    cli("approve", cli.json("approvals")[0]["id"])
    assert (cli.folder / "notes").read_text() == "checked A-1\npaid back\n"
    assert all(replay["identical"] for replay in cli.json("replay"))


async def test_a_timer_starts_a_workflow_by_its_name(open_kernel, clock):
    @wakelog.workflow
    async def nightly(flow, text: str):
        return f"{text} {flow.now():%H:%M}"

    config = {"timers": {"night": {"agent": "nightly", "every": "1h", "prompt": "Tidy up."}}}
    async with open_kernel(nightly, config=config, clock=clock) as kernel:
        await kernel.idle(patience_s=0)
        clock.advance(hours=1)
        (finished,) = await until(lambda: logged(kernel, "run.finished"))
        assert finished.data["text"] == "Tidy up. 10:00"


async def test_a_webhook_starts_a_workflow_by_its_name(open_kernel, monkeypatch):
    import httpx
    from fastapi import FastAPI

    @wakelog.workflow
    async def paid(flow, cents: int):
        return cents + 1

    monkeypatch.setenv("HOOK_SECRET", "a-long-enough-secret")
    config = {"webhooks": {"shop": {"agent": "paid", "scheme": "token", "secret_env": "HOOK_SECRET"}}}
    async with open_kernel(paid, config=config) as kernel:
        (app := FastAPI()).include_router(kernel.router())
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            headers = {"Authorization": "Bearer a-long-enough-secret"}
            (await http.post("/v1/hooks/shop", json={"cents": 41}, headers=headers)).raise_for_status()
        (finished,) = await until(lambda: logged(kernel, "run.finished"))
        assert finished.data["text"] == "42"


async def test_a_rollback_ends_the_run_and_its_children_and_repeats_nothing(open_kernel, clock):
    effects = []
    async with open_kernel(*cast(effects), clock=clock) as kernel:
        await kernel.snapshot("before")
        await kernel.submit("outer", "Go.", session="s")
        await kernel.idle(patience_s=0)
        await kernel.rollback("before")
        clock.advance(hours=1)
        await kernel.idle(patience_s=0)
        assert [s.status for s in await kernel.sessions() if s.agent] == ["cancelled"] * 3
        assert effects == ["a", "b"]


async def test_a_run_whose_text_was_erased_fails_and_acts_on_no_blank(open_kernel, clock):
    effects = []
    async with open_kernel(*cast(effects), clock=clock) as kernel:
        await kernel.submit("outer", "The private words.", session="s")
        await kernel.idle(patience_s=0)
        await kernel.erase(session="s")
        clock.advance(hours=1)
        await kernel.idle(patience_s=0)
        assert "private words" not in str(await logged(kernel))
        assert all(s.status in ("failed", "cancelled") for s in await kernel.sessions() if s.agent)
        assert effects == ["a", "b"]
