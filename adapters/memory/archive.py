"""Puts what was asked and answered into the searchable archive. Tool calls and results stay out of it."""

from wakelog.adapters.host import Host
from wakelog.adapters.memory.readers import Reader, is_from_outsider, remembering
from wakelog.kernel.events.base import Record
from wakelog.kernel.events.memory import MemoryArchived
from wakelog.kernel.events.sessions import Input, InputAdmitted, RunFinished
from wakelog.kernel.transaction import Transaction
from wakelog.projections.memory import spoken

_REPEATING = ("timer.fired", "task.received")
"""Their text is a standing prompt, or that of another session's input."""


def is_news(message: Input) -> bool:
    return message.type not in _REPEATING and bool(spoken(message))


def keep_archive(host: Host) -> None:
    def asked(tx: Transaction, admitted: Record[InputAdmitted]) -> None:
        session = tx.session(admitted.stream)
        if remembering(host, session) and is_news(message := tx.record(admitted.cause).event):
            archived = MemoryArchived(
                message=admitted.cause,
                agent=session.agent,
                sender=message.sender if message.authenticated and is_from_outsider(message) else "",
                untrusted=message.untrusted,
                sensitive=message.sensitive,
            )
            tx.append(session.name, archived)

    def answered(tx: Transaction, finished: Record[RunFinished]) -> None:
        session = tx.session(finished.stream)
        if remembering(host, session) and finished.event.status == "done" and spoken(finished.event):
            tx.append(session.name, MemoryArchived(message=finished.position, **Reader.of(tx, session).stamp))

    host.runtime.react(InputAdmitted, asked)
    host.runtime.react(RunFinished, answered)
