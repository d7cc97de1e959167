"""How a command reaches the kernel: through the server if one holds the log, otherwise by opening it."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import wakelog
from wakelog.adapters.config import FILE_NAME
from wakelog.adapters.host import Mode
from wakelog.adapters.operations.catalogue import Entry, catalogue
from wakelog.adapters.storage.folder import DataFolder
from wakelog.ops.cli.output import Output
from wakelog.wiring import Kernel

DATA = Path(".wakelog")


@cache
def entries() -> dict[str, Entry]:
    return {entry.name: entry for entry in catalogue(Kernel)}


class Transport(Protocol):
    async def call(self, entry: Entry, arguments: dict[str, Any]) -> Any: ...

    def watching(self, session: str, on_text: Callable[[str], None]) -> AbstractAsyncContextManager[None]: ...


class _Local:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    async def call(self, entry: Entry, arguments: dict[str, Any]) -> Any:
        return await entry.bound(self._kernel)(**arguments)

    @asynccontextmanager
    async def watching(self, session: str, on_text: Callable[[str], None]) -> AsyncIterator[None]:
        with self._kernel.watching(session, on_text):
            yield


class Connection:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.watching = transport.watching

    async def __call__(self, operation: str, /, **arguments: Any) -> Any:
        return await self._transport.call(entries()[operation], arguments)


@asynccontextmanager
async def open_here(out: Output, mode: Mode) -> AsyncIterator[Kernel]:
    """Looking at a log needs no config."""
    config = FILE_NAME if mode != "read" or Path(FILE_NAME).exists() else None
    async with wakelog.open(DATA, config=config, mode=mode) as kernel:
        kernel.host.progress = out.progress
        yield kernel


@asynccontextmanager
async def connect(out: Output, mode: Mode) -> AsyncIterator[Connection]:
    folder = DataFolder(DATA)
    if mode != "read" and (url := folder.server_url()):
        from wakelog.adapters.http.client import Client

        client = Client(folder, url)
        async with client.http:
            yield Connection(client)
        return
    async with open_here(out, mode) as kernel:
        yield Connection(_Local(kernel))
        if mode == "run":
            # Nobody else would finish what this command began.
            with out.working(lambda: f"{len(kernel.host.runtime.attempts.flights)} in flight"):
                await kernel.idle()
