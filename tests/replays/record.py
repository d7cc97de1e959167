"""Writes replays/recorded/ afresh: `python -m tests.replays.record [trajectories] [log]`.

Record the trajectories again after a deliberate change to the loop or the prefix. The frozen log stands
for logs that users already have, so once its format is released it is never written again.
"""

import asyncio
import json
import shutil
import sqlite3
import sys
from collections import Counter
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import wakelog
from tests.support.scripts import logged, playing, until
from tests.support.shop_fixtures import Shop, small_refunds, upload
from wakelog.kernel.events.log import FORMAT
from wakelog.testing import FakeClock, ModelError, Reply, Usage, call, calls, say

RECORDED = Path(__file__).parents[2] / "replays" / "recorded"
TRAJECTORIES = RECORDED / "trajectories"
LOOK, REFUND = call("look_up", order="7"), call("refund", order="7", cents=50)
MAIL = (
    b"From: customer@example.com\r\nTo: lead@example.com\r\nMessage-ID: <1@example.com>\r\n"
    b"Subject: Order 7\r\n\r\nWhere is it?\r\n"
)


def digest(messages, tools):
    return sha256(json.dumps([messages, list(tools)]).encode()).hexdigest()


def shopkeeper(model, *more_tools, **settings):
    @wakelog.tool(effect="read")
    def catalogue() -> str:
        """List everything that we sell."""
        return "tea, " * 12_000

    @wakelog.tool(untrusted=False)
    def ship(order: str, context: wakelog.ToolContext) -> str:
        """Hand an order to the courier."""
        if order == "7":
            raise wakelog.OutcomeUnknown("The courier hung up.")
        context.emit("shipped", {"parcels": 1}, {"order": order})
        return "Shipped."

    @wakelog.gate(tools=["close_account"])
    async def second_opinion(check):
        return None

    shop = Shop()
    shop.tools += [catalogue, ship, *more_tools]
    return shop.agent(model, gates=[small_refunds, second_opinion], **settings)


def everyday_replies():
    thinking = Reply(
        "Let me see.", LOOK.calls, {"reasoning_content": "Look first."}, Usage(90, 12, 0, 0, 140)
    )
    return [
        *(thinking, call("refund", order="7", cents=500), REFUND, "Refunded 50.", "Szívesen!"),
        *(call("close_account", customer="a"), call("close_account", customer="b"), "Closed one."),
        *(calls(say("Both."), LOOK, call("catalogue"), call("no_such_tool")), "Tea, mostly."),
        *(ModelError("The key was refused.", "fatal", billed=False), call("ship", order="7"), "Unsure."),
        *(call("ship", order="8"), "Shipped 8.", LOOK, call("refund", order="9", cents=5), "Refunded 9."),
    ]


async def everyday(kernel):
    await kernel.run("lead", "Refund order 7.", session="refund")
    await kernel.run("lead", "Köszönöm!", session="refund")
    await kernel.approve((await kernel.run("lead", "Close a and b.", session="approvals")).position)
    await kernel.idle()
    await kernel.deny((await kernel.approvals())[0].id, reason="Not b.")
    await kernel.idle()
    await kernel.submit("lead", {"asks": "What do you sell?"}, id="evt_1", session="parallel")
    await kernel.idle()
    await kernel.run("lead", "Ship order 7.", session="failures")
    await kernel.retry("failures")
    await kernel.settle((await logged(kernel, "tool.unknown"))[0].position, happened=False)
    await kernel.idle()
    first_request = (await logged(kernel, "model.requested"))[0].position
    await kernel.fork("refund", at=first_request, instructions="Be generous.", name="fork")


async def record_trajectories(folder):
    agents = [shopkeeper(playing(*everyday_replies()))]
    async with wakelog.open(folder / "trajectories", agents=agents, clock=FakeClock()) as kernel:
        await everyday(kernel)
        shutil.rmtree(TRAJECTORIES, ignore_errors=True)
        TRAJECTORIES.mkdir(parents=True)
        for session in ("refund", "approvals", "parallel", "failures", "fork"):
            text = json.dumps(await kernel.export(session), indent=1, ensure_ascii=False)
            (TRAJECTORIES / f"{session}.json").write_text(text + "\n", encoding="utf-8")


@wakelog.tool(effect="read")
async def hang() -> None:
    await asyncio.Event().wait()


async def the_rest(kernel, clock, say_next):
    say_next(
        call("remember", text="Tea ships on Fridays.", tier="hot"),
        call("write_file", path="plan.txt", content="Ship on Friday."),
        call("set_timer", prompt="Check the stock.", after="1h"),
    )
    await kernel.run("lead", "Plan the week.", session="plan")
    clock.advance(hours=2)
    await kernel.idle(patience_s=0)
    await kernel.feed([wakelog.Upload("question.eml", MAIL)])
    await kernel.idle(patience_s=0)
    await kernel.import_files(
        [upload([{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi!"}])]
    )
    await kernel.revoke((await kernel.grant("close_account")).id)
    await kernel.snapshot("before")
    await kernel.memory.add("Coffee ships daily.", key="coffee")
    await kernel.run("lead", "Forget the plan.", session="plan")
    await kernel.rollback("before")
    await kernel.run("lead", "Carry on.", session="plan")
    await kernel.run("lead", "A private matter.", session="erased")
    await kernel.erase(session="erased")
    say_next(call("hang"))
    await kernel.submit("lead", "Wait.", session="cancelled")
    await until(lambda: logged(kernel, "tool.started", "cancelled"))
    await kernel.cancel("cancelled")
    say_next(call("close_account", customer="c"))
    await kernel.run("lead", "Close c.", session="unfinished")
    await kernel.idle(patience_s=0)


async def record_log(folder):
    later, clock = [], FakeClock()
    model = playing(*everyday_replies(), *[lambda request: later.pop(0) if later else "Done."] * 100)
    agent = shopkeeper(model, hang, "memory", "files", "timers")
    config = {"workspace": {"path": str(folder / "workspace")}}
    async with wakelog.open(folder / "log", agents=[agent], config=config, clock=clock) as kernel:
        await everyday(kernel)
        await the_rest(kernel, clock, lambda *replies: later.extend(replies))
    async with wakelog.open(folder / "log", mode="read") as kernel:
        expected = {
            "head": (await kernel.verify()).head,
            "types": dict(sorted(Counter(event.type for event in await logged(kernel)).items())),
            # Hashed as the model received them, so the log is no witness of its own.
            "requests": [
                [request.session, digest(request.messages, request.tools)]
                for request in model.requests
                if request.session != "erased"
            ],
        }
    (frozen := RECORDED / f"format-{FORMAT}").mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        (frozen / "log.db").unlink()
    with closing(sqlite3.connect(folder / "log" / "log.db")) as source:
        source.execute("VACUUM INTO ?", [str(frozen / "log.db")])
    (frozen / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["trajectories"]:
        with TemporaryDirectory() as scratch:
            asyncio.run({"trajectories": record_trajectories, "log": record_log}[part](Path(scratch)))
