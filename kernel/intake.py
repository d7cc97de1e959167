"""Putting things into sessions. An input with an id is taken once, however often it comes (P1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wakelog.kernel.errors import BadInput
from wakelog.kernel.events.base import Json, Record, moment
from wakelog.kernel.events.log import SYSTEM, NoticeRaised
from wakelog.kernel.events.sessions import Input, InputAdmitted, NoteAdded, SessionOpened
from wakelog.kernel.events.tools import JobRequested
from wakelog.kernel.fences import noted
from wakelog.kernel.folds import Fold
from wakelog.kernel.loop import Conversation
from wakelog.kernel.session import Session
from wakelog.kernel.transaction import Transaction

MAX_SESSION_NAME_CHARS = 200
HEADLINE_CHARS = 200
TIME_NOTE_EVERY_MS = 60_000

SEEN: Fold[tuple[int, str]] = Fold(
    "seen inputs",
    "world",
    tuple[int, str],
    (Input,),
    lambda record: (record.event.token,) if record.event.token else (),
    lambda first, record: first or (record.position, record.stream),
)


@dataclass(frozen=True)
class Receipt:
    position: int
    session: str
    duplicate: bool


def input_token(tx: Transaction, source: str, id: str | bytes) -> str:
    """An id is unique only within its source."""
    return tx.log.token(
        f"{source}\0".encode() + (id.encode(errors="surrogatepass") if isinstance(id, str) else id)
    )


def receive(
    tx: Transaction, agent: str, session: str, token: str, make: Callable[[], Input], kind: str = ""
) -> Receipt:
    """Append an input, opening its session if need be. `make` is not called for a duplicate."""
    if token and (first := tx.get(SEEN, token)):
        return Receipt(*first, duplicate=True)
    if open_session(tx, session, agent, kind).mode == "history":
        raise BadInput(f"Session {session!r} is imported history, where nothing runs. Fork it to go on.")
    record = tx.append(session, make().model_copy(update={"token": token}))
    return Receipt(record.position, session, duplicate=False)


def open_session(tx: Transaction, name: str, agent: str, kind: str = "", **more: Any) -> Session:
    """The session with this name, opened now if it is new. Names are permanent: keep people out of them."""
    if not 0 < len(name) <= MAX_SESSION_NAME_CHARS or not name.isprintable() or name[0] == "$":
        raise BadInput(
            f"A session's name is 1 to {MAX_SESSION_NAME_CHARS} printable characters and does not start "
            f"with $. {name[:60]!r} is not."
        )
    if (session := tx.find_session(name)) is None:
        tx.append(name, SessionOpened(agent=agent, kind=kind or tx.kind_of(agent), **more))
        return tx.session(name)
    if session.agent != agent:
        raise BadInput(f"Session {name!r} belongs to the agent {session.agent!r}, not {agent!r}.")
    return session


def add_note(tx: Transaction, session: str, topic: str, text: str, **more: Any) -> Record[NoteAdded]:
    """`more` takes `wakes`, `sources` and the marks. Fence any foreign text first."""
    return tx.append(session, NoteAdded(topic=topic, prompt=noted(topic, text), **more))


def request_job(
    tx: Transaction, session: str, tool: str, arguments: Json, **more: Any
) -> Record[JobRequested]:
    """`more` takes `blocking` and `sources`."""
    return tx.append(
        session, JobRequested(id=f"job{tx.position + 1}", tool=tool, arguments=arguments, **more)
    )


def tell_owner(
    tx: Transaction, session: str | None, topic: str, subject: str, text: str, **more: Any
) -> None:
    tx.append(session or SYSTEM, NoticeRaised(topic=topic, subject=subject, text=text, **more))


def tell_of_work(tx: Transaction, session: str, topic: str, subject: str, text: str, source: int) -> None:
    """Like `tell_owner`, and says what the session is working on: its name tells the owner nothing."""
    requests = (tx.record(each.position) for each in tx.session(session).requests[-1:])
    about = [request for request in requests if not request.erased]
    text += "".join(f"\n\nIt is about:\n> {headline_of(request.event)}" for request in about)
    tell_owner(tx, session, topic, subject, text, sources=(source, *(request.position for request in about)))


def headline_of(request: Input) -> str:
    line = " ".join(request.headline[: 4 * HEADLINE_CHARS].split())
    return line if len(line) <= HEADLINE_CHARS else f"{line[: HEADLINE_CHARS - 1]}…"


def note_the_time(tx: Transaction, record: Record[InputAdmitted]) -> None:
    """A reaction. The clock is a note because in the prefix it would spoil the cache."""
    session = tx.session(record.stream)
    if isinstance(session, Conversation) and tx.now - session.noted_at.get("time", 0) >= TIME_NOTE_EVERY_MS:
        add_note(tx, session.name, "time", f"It is {moment(tx.now):%A, %Y-%m-%d %H:%M} UTC.")
