"""Takes two inputs and works on them, and kills itself just before or after one commit."""

import asyncio
import itertools
import os
import signal
from pathlib import Path

import wakelog
from tests.support.provider import check_request
from tests.support.scripts import lead, tool_results
from wakelog.adapters.storage.sqlite import SQLiteStore
from wakelog.testing import FunctionModel, call, calls


def note(path, line):
    with path.open("a") as file:
        file.write(f"{line}\n")


def agent(folder):
    def send(to: str) -> str:
        note(folder / "effects", to)
        return "sent"

    @wakelog.tool(effect="read")
    async def look() -> str:
        return "seen"

    def script(request):
        """Stubborn: whatever was not confirmed, it sends again."""
        check_request(request.messages, request.tools)
        sent = tool_results(request).count("sent")
        return calls(call("look"), call("send", to=f"{request.session}-{sent}")) if sent < 2 else "done"

    return lead(FunctionModel(script), send, look)


async def work(folder):
    async with wakelog.open(folder / "data", agents=[agent(folder)]) as kernel:
        for name in ("a", "b"):
            await kernel.submit("lead", "Send two.", id=name, session=name)
            note(folder / "acknowledged", name)
        await kernel.idle()


def main(folder: Path, fatal_boundary: int):
    boundaries, append = itertools.count(), SQLiteStore.append

    def boundary():
        if next(boundaries) == fatal_boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    def dying(store, rows):
        boundary()
        append(store, rows)
        boundary()

    SQLiteStore.append = dying
    asyncio.run(work(folder))
