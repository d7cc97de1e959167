"""A process that kills itself at the nth write to the log or the workspace, before or after it."""

import asyncio
import os
import signal
from itertools import count

import wakelog
from tests.support.history_fixtures import obedient, orders
from tests.support.scripts import lead
from wakelog.adapters.storage.sqlite import SQLiteStore
from wakelog.adapters.workspace.disk import Disk
from wakelog.adapters.workspace.workspace import Workspace


def opened(folder):
    def drop(row: str):
        with (folder / "undone").open("a") as undone:
            undone.write(row)

    @wakelog.tool(undo=drop, untrusted=False)
    def insert(row: str) -> None: ...

    @wakelog.tool
    async def shell(context: wakelog.ToolContext) -> None:
        async with (workspace := context.deps[Workspace]).tracking(context):
            workspace.disk.write("old", b"overwritten")

    def share(host):
        host.runtime.deps = host.parts

    agents, config = (
        [lead(obedient(), "files", insert, shell)],
        {"workspace": {"path": str(folder / "files")}},
    )
    return wakelog.open(folder / "data", agents=agents, config=config, features=[share])


DEEDS = {
    "rollback": lambda kernel: kernel.rollback(1),
    "erase": lambda kernel: kernel.erase(session="s"),
    "edit": lambda kernel: kernel.run(
        "lead", orders(("edit_file", {"path": "old", "old": "s", "new": "ss"}))
    ),
    "shell": lambda kernel: kernel.run("lead", orders(("shell", {}))),
}


def main(folder, deed, boundary):
    boundaries = count()

    def deadly(write):
        def check():
            if next(boundaries) == boundary:
                os.kill(os.getpid(), signal.SIGKILL)

        return lambda *arguments: (check(), write(*arguments), check())[1]

    async def work():
        async with opened(folder) as kernel:
            for kind, name in (
                (SQLiteStore, "append"),
                (SQLiteStore, "overwrite"),
                (Disk, "write"),
                (Disk, "remove"),
            ):
                setattr(kind, name, deadly(getattr(kind, name)))
            await DEEDS[deed](kernel)
            os._exit(0)

    asyncio.run(work())
