"""What a page's examples take for granted: a stage gives those names and makes those files."""

import asyncio
import json
from pathlib import Path
from unittest.mock import Mock

import wakelog

CONFIG = '[agents.lead]\nmodel = "main"\n'


async def _kernel(stack, data="data"):
    Path("wakelog.toml").write_text(CONFIG)
    return await stack.enter_async_context(wakelog.open(data, config="wakelog.toml"))


async def _with_kernel(stack):
    return {"kernel": await _kernel(stack)}


async def _with_a_recording(stack):
    kernel = await _kernel(stack)
    await kernel.run("lead", "Hello", session="order-7")
    Path("tests/recorded").mkdir(parents=True)
    Path("tests/recorded/refund.json").write_text(json.dumps(await kernel.export("order-7")))
    return {}


async def _in_a_workflow(stack):
    @wakelog.tool(effect="read")
    def look_up(order: str): ...

    @wakelog.tool
    def pay(order: str, cents: int): ...

    async def receive(question): ...

    return {"look_up": look_up, "pay": pay, "asyncio": asyncio, "flow": Mock(wakelog.Flow, receive=receive)}


def _given(**names):
    async def stage(stack):
        return names

    return stage


STAGES = {
    "gates.md": _given(owner_of=Mock()),
    "history.md": _given(database=Mock()),
    "mail.md": _given(short=Mock()),
    "memory.md": _with_kernel,
    "replay.md": _with_a_recording,
    "team.md": _with_kernel,
    "workflows.md": _in_a_workflow,
    "workspace.md": _given(asyncio=asyncio),
}
