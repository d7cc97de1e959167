"""An agent with memory, whose side requests are scripted apart from its steps."""

import json

import pytest

from tests.support.scripts import lead, playing
from wakelog.kernel.events.log import SYSTEM, RolledBack


def proposing(*notes):
    """A capture's reply. A note is its text, or its fields."""
    return json.dumps({"notes": [{"text": note} if isinstance(note, str) else note for note in notes]})


async def roll_back(kernel, to, *sessions):
    await kernel.host.runtime.transact(lambda tx: tx.append(SYSTEM, RolledBack(to=to, sessions=sessions)))


@pytest.fixture
def open_memory(open_kernel, clock):
    """`async with open_memory(model, *more_tools, side=model)`. Without `side`, nothing is captured."""

    def opened(model, *tools, side=None, **options):
        settings = {"model": "side", "capture": side is not None, "weekly_summary": side is not None}
        config = {"memory": settings} | options.pop("config", {})
        agent = lead(model, "memory", *tools)
        return open_kernel(agent, clock=clock, config=config, models={"side": side or playing()}, **options)

    return opened
