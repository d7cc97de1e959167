"""Tells what happened. Each line rests on an event, a query, an exit code or a count at the mail server.

A chapter that does not find its evidence ends there, and says what is missing.
"""

import signal
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import wakelog
from wakelog.ops.demo.play import MailServer, Worker
from wakelog.ops.demo.shop import BUYER, CUSTOMER, OWNER
from wakelog.projections.events import EventView


@dataclass(frozen=True)
class Line:
    who: str
    text: str
    position: int | None = None
    """The event that it was read from."""


@dataclass(frozen=True)
class Chapter:
    title: str
    ok: bool
    lines: list[Line]
    missing: str = ""


class Missing(Exception):
    """What should have happened, and did not."""


def expect(happened: object, otherwise: str) -> None:
    if not happened:
        raise Missing(otherwise)


@dataclass(frozen=True)
class Evidence:
    kernel: wakelog.Kernel
    events: list[EventView]
    server: MailServer
    workers: list[Worker]

    def find(self, type: str, after: EventView | None = None, **data: Any) -> EventView:
        """The first such event. With `after`, the next one in the same session."""
        for event in self.events[after.position if after else 0 :]:
            elsewhere = after and (event.session or event.data.get("session")) != after.session
            if event.type == type and not elsewhere and data.items() <= event.data.items():
                return event
        details = "".join(f", {name} {value}" for name, value in data.items())
        raise Missing(f"The log has no {type}{details}.")


Lines = AsyncIterator[Line]


def _mail(event: EventView) -> Line:
    return Line("mail", '{from} asks "{text}"'.format_map(event.data), event.position)


async def _arrival(seen: Evidence) -> Lines:
    yield _mail(mail := seen.find("mail.received", asker=CUSTOMER))
    recalled = seen.find("tool.finished", mail, tool="recall", ok=True)
    notes = [note for note in await seen.kernel.memory.notes() if note.text in recalled.data["result"]]
    expect(notes, "The lead recalled nothing.")
    yield Line("lead", f'recalls "{notes[0].text}"', recalled.position)
    for line in _delegation(seen, mail):
        yield line


def _delegation(seen: Evidence, mail: EventView) -> Iterator[Line]:
    asked = seen.find("tool.started", mail, tool="delegate")
    yield Line("lead", 'asks {agent}: "{task}"'.format_map(asked.data["arguments"]), asked.position)
    finished = seen.find("child.finished", asked, status="done")
    answer = seen.events[(finished.cause or 0) - 1]
    yield Line(finished.data["agent"], f'answers "{answer.data["text"]}"', answer.position)


async def _bad_draft(seen: Evidence) -> Lines:
    blocked = seen.find("gate.blocked", tool="reply_email", gates=["placeholder"])
    fault = blocked.data["reason"].partition("- ")[2].partition(". ")[0]
    yield Line("gate", f"refuses the reply ({fault})", blocked.position)
    mended = seen.find("mail.sending", blocked)
    yield Line("lead", f'mends it: "{mended.data["text"]}"', mended.position)


async def _crash(seen: Evidence) -> Lines:
    killed, restarted = seen.workers
    expect(killed.exit_code == -signal.SIGKILL, f"The worker was not killed. {killed.ending}")
    yield Line("worker", f"process {killed.pid} died of SIGKILL")
    expect(restarted.exit_code == 0, f"The restart failed. {restarted.ending}")
    unknown = seen.find("tool.unknown", tool="reply_email")
    yield Line("worker", f"process {restarted.pid} finds the send cut off: outcome unknown", unknown.position)
    notice = seen.find("mail.sent", to=[OWNER], notices=[seen.find("notice.raised", unknown).position])
    again = seen.find("gate.blocked", unknown, tool="reply_email")
    yield Line("gate", f"stops the lead's second try ({', '.join(again.data['gates'])})", again.position)
    yield Line("owner", f'is mailed "{notice.data["subject"]}"', notice.position)
    settled = seen.find("tool.settled", unknown, happened=True)
    yield Line("owner", "looks, and settles it: it went out", settled.position)
    yield _one_copy(seen, CUSTOMER)


def _one_copy(seen: Evidence, address: str) -> Line:
    copies = seen.server.mails_to(address)
    expect(copies == 1, f"The mail server has {copies} replies to {address}.")
    return Line("server", f"holds exactly {copies} reply to {address}")


async def _patrol(seen: Evidence) -> Lines:
    yield _mail(mail := seen.find("mail.received", asker=BUYER))
    for line in _delegation(seen, mail):
        yield line
    shrug = seen.find("model.responded", seen.find("child.finished", mail), tools=[])
    yield Line("lead", f'says "{shrug.data["text"]}" and writes to nobody', shrug.position)
    nudge = seen.find("note.added", shrug, topic="patrol")
    chased = seen.find("pending.chased", nudge, result=nudge.position)
    yield Line("patrol", f"finds the result {chased.data['why']}, and nudges the lead", chased.position)
    sent = seen.find("mail.sent", mail, to=[BUYER])
    expect(sent.position > chased.position, "The reply went out before the patrol came.")
    closed = seen.find("pending.closed", mail, item=chased.data["item"], state="delivered")
    yield Line("lead", f'replies "{sent.data["text"]}"', sent.position)
    yield Line("pending", f"only now counts the result as {closed.data['state']}", closed.position)
    yield _one_copy(seen, BUYER)


async def _bad_memory(seen: Evidence) -> Lines:
    written = seen.find("memory.written", untrusted=True)
    text = written.data["text"]
    yield Line("lead", f'remembers "{text}"', written.position)
    *_, origin = await seen.kernel.why(written.position)
    expect(origin.type == "mail.received", "The note was not traced to a mail.")
    yield Line("why", 'leads back to "{subject}" from {from}'.format_map(origin.data), origin.position)
    rollback = seen.find("rollback.made", sessions=[written.session])
    before = await seen.kernel.memory.notes(at=rollback.position - 1)
    after = await seen.kernel.memory.notes()
    gone = {note.text for note in before} - {note.text for note in after}
    expect(gone == {text}, f"The rollback took away {sorted(gone)}.")
    kept = ", ".join(note.key for note in after)
    yield Line("rollback", f"takes that note away, and leaves the rest: {kept}", rollback.position)


async def _replay(seen: Evidence) -> Lines:
    replays = await seen.kernel.replay()
    differing = [replay.session for replay in replays if not replay.identical]
    expect(replays and not differing, f"These sessions did not replay: {', '.join(differing) or 'all'}.")
    steps = sum(event.type == "model.requested" for event in seen.events)
    yield Line("replay", f"{len(replays)} sessions make the same decisions and the same {steps} requests")
    chain = await seen.kernel.verify()
    expect(chain.ok, chain.problem)
    yield Line("verify", f"the hash chain holds over all {chain.events} events")


CHAPTERS: dict[str, Callable[[Evidence], Lines]] = {
    "A customer writes, and the lead recalls and delegates": _arrival,
    "A gate stops a bad draft": _bad_draft,
    "The worker is killed just after the mail server takes the reply": _crash,
    "A patrol catches an undelivered result": _patrol,
    "A bad memory is traced and rolled back": _bad_memory,
    "It all replays": _replay,
}


async def tell(kernel: wakelog.Kernel, server: MailServer, workers: list[Worker]) -> list[Chapter]:
    seen = Evidence(kernel, (await kernel.events(limit=10_000)).items, server, workers)
    chapters = []
    for title, read in CHAPTERS.items():
        lines, missing = [], ""
        try:
            async for line in read(seen):
                lines.append(line)
        except Missing as error:
            missing = str(error)
        chapters.append(Chapter(title, not missing, lines, missing))
    return chapters
