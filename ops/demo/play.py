"""Makes the story happen. Nothing here reports on it: `story.py` does, from the log and the mail server."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from string import Template

from aiosmtpd.smtp import SMTP, Envelope, Session

import wakelog
from wakelog.ops.demo import shop

PATIENCE_S = 60
"""For a machine that is very busy."""


@dataclass
class MailServer:
    accepted: list[Envelope] = field(default_factory=list)
    on_accepted: Callable[[Envelope], None] = lambda envelope: None
    """Called once a mail is kept, and before its sender hears so."""
    port: int = 0

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self.accepted.append(envelope)
        self.on_accepted(envelope)
        return "250 OK"

    def mails_to(self, address: str) -> int:
        return sum(address in envelope.rcpt_tos for envelope in self.accepted)


@dataclass(frozen=True)
class Worker:
    """A `wakelog` process that has ended."""

    pid: int
    exit_code: int
    errors: str

    @property
    def ending(self) -> str:
        return f"Its exit code was {self.exit_code}. {self.errors}".strip()


@asynccontextmanager
async def mail_server() -> AsyncIterator[MailServer]:
    handler, loop = MailServer(), asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(handler, hostname="mx.example.com"), "127.0.0.1", 0
    ) as listener:
        handler.port = listener.sockets[0].getsockname()[1]
        yield handler


def open_shop(folder: Path) -> AbstractAsyncContextManager[wakelog.Kernel]:
    return wakelog.open(folder / ".wakelog", config=folder / "wakelog.toml")


async def set_up(folder: Path, server: MailServer) -> None:
    config = Template(files("wakelog.ops.demo").joinpath("shop.toml").read_text("utf-8"))
    (folder / "wakelog.toml").write_text(config.substitute(port=server.port), "utf-8")
    (folder / "late-parcel.eml").write_bytes(shop.mail(*shop.LATE_PARCEL))
    async with open_shop(folder) as kernel:
        await kernel.memory.add(shop.POLICY, key="late-parcels", public=True)


async def crash_and_restart(folder: Path, server: MailServer) -> list[Worker]:
    """The first worker dies at the worst moment: its mail is taken, and it has not heard so."""
    async with _worker(folder, "feed", "late-parcel.eml") as doomed:
        server.on_accepted = lambda envelope: doomed.kill() if shop.CUSTOMER in envelope.rcpt_tos else None
        first = await _ended(doomed)
        server.on_accepted = lambda envelope: None
    async with _worker(folder, "resume") as restarted:
        return [first, await _ended(restarted)]


async def settle(kernel: wakelog.Kernel, server: MailServer) -> None:
    """The owner's part: look at the mail server, and say what became of the call."""
    for item in await kernel.pending(kind="unknown"):
        await kernel.settle(item.id, happened=server.mails_to(shop.CUSTOMER) > 0)


async def forget_a_result(kernel: wakelog.Kernel) -> None:
    [fed] = await kernel.feed([wakelog.Upload("in-stock.eml", shop.mail(*shop.IN_STOCK))])
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            await kernel.idle(patience_s=0)
            while await kernel.pending(session=fed.session, kind="task"):
                await asyncio.sleep(0.05)


async def poison_and_roll_back(kernel: wakelog.Kernel) -> None:
    await kernel.feed([wakelog.Upload("new-account.eml", shop.mail(*shop.NEW_ACCOUNT))])
    await kernel.idle(patience_s=0)
    for note in await kernel.memory.notes():
        if note.untrusted:
            *_, origin = await kernel.why(note.position)
            await kernel.rollback(origin.position, session=origin.session)


@asynccontextmanager
async def _worker(folder: Path, *command: str) -> AsyncIterator[asyncio.subprocess.Process]:
    pipes = asyncio.subprocess
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "wakelog.ops", "-C", str(folder), *command),
        stdin=pipes.DEVNULL,
        stdout=pipes.DEVNULL,
        stderr=pipes.PIPE,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _ended(process: asyncio.subprocess.Process) -> Worker:
    errors = asyncio.create_task(process.communicate())
    if not (await asyncio.wait([errors], timeout=PATIENCE_S))[0]:
        process.terminate()
    return Worker(process.pid, await process.wait(), (await errors)[1].decode(errors="replace"))
