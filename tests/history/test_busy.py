"""Rollbacks and erasures at random moments of busy sessions wedge none, and leave no text behind."""

import asyncio
import random

import pytest

import wakelog
from tests.support.history_fixtures import SECRET, holding, obedient, orders, write
from tests.support.scripts import lead
from wakelog.testing import FunctionModel


@pytest.mark.parametrize("seed", range(4))
async def test_busy_sessions_survive_rollbacks_and_erasures(open_kernel, workspace, seed):
    rng, scripted, effects = random.Random(seed), obedient(), []

    async def dawdle():
        await asyncio.sleep(rng.random() / 50)

    async def slowly(request):
        await dawdle()
        return scripted.script(request)

    async def echo(text: str) -> str:
        await dawdle()
        return text

    async def once(text: str) -> str:
        effects.append(text)
        return await echo(text)

    tools = [
        wakelog.tool(echo, name="look", effect="read"),
        wakelog.tool(echo, name="put", effect="idempotent", undo=lambda: None),
        wakelog.tool(echo, name="launch", risk="red"),
        wakelog.tool(once),
    ]
    async with open_kernel(lead(FunctionModel(slowly, context_tokens=6000), "files", *tools)) as kernel:
        secrets = []
        for number in range(40):
            text = f"{SECRET}-{number}." if rng.random() < 0.3 else f"plain-{number}"
            made = [(tool.name, {"text": text}) for tool in tools] + [write(rng.choice("fg"), text)]
            message = orders(*rng.sample(made, rng.randint(1, 3)))
            receipt = await kernel.submit(
                "lead", message, session=rng.choice("abc"), urgent=rng.random() < 0.1
            )
            secrets += [receipt.position] * (SECRET in text)
            await dawdle()
            if (dice := rng.random()) < 0.2:
                to = max(receipt.position - rng.randrange(60), 1)
                await kernel.rollback(to, session=rng.choice([None, receipt.session]))
            elif dice < 0.35 and secrets:
                await kernel.erase(tuple(secrets))
        await kernel.erase(tuple(secrets))
        await kernel.idle()
        for approval in await kernel.approvals():
            await kernel.deny(approval.id)
        await kernel.idle()
        for name in "abc":
            assert (await kernel.run("lead", "still there?", session=name)).text == "So: still there?"
        assert [(row[0], row[1], row[2]) for row in holding(kernel)] == []
    assert len(effects) == len(set(effects))
