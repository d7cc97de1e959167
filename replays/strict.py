"""Strict replay: a recorded session goes through the real loop, with no model, tool or network.

What the session observed is fed back to it. Each thing it decided must be decided again, exactly.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import unified_diff
from typing import Any

import orjson

from wakelog.kernel.events.base import Event, Record, Subject
from wakelog.kernel.events.gates import GateConsulted
from wakelog.kernel.events.models import ModelRequested
from wakelog.kernel.events.sessions import InputAdmitted, RunFinished
from wakelog.kernel.events.tools import ToolStarted
from wakelog.kernel.session import Session, Sessions

Observer = Callable[[Session, Record[Any]], str | None]
"""Sees each record with the session as it stood before it. What it returns is a difference."""

_GATED = (ModelRequested, ToolStarted, InputAdmitted, RunFinished)


@dataclass(frozen=True)
class Replay:
    session: str
    identical: bool
    events: int
    """How many were replayed."""
    diverged_at: int | None = None
    difference: str = ""
    erased: tuple[int, ...] = ()
    """Events whose text is gone. Decisions after the first of them cannot be compared."""

    @property
    def ok(self) -> bool:
        return self.identical


def replay(records: Iterable[Record[Any]], sessions: Sessions, observe: Observer | None = None) -> Replay:
    """Replay the start of one session's stream, and stop at the first difference."""
    records = iter(records)
    session, count = sessions.begin(next(records)), 1
    erased: list[int] = []
    for record in records:
        if record.erased:
            erased.append(record.position)
        difference = _difference(session, record.event) if record.decided and not erased else None
        if not difference and observe:
            difference = observe(session, record)
        if difference:
            return Replay(session.name, False, count, record.position, difference, tuple(erased))
        session.evolve(record)
        count += 1
    return Replay(session.name, True, count, erased=tuple(erased))


def _difference(session: Session, recorded: Event) -> str | None:
    if (decision := session.decide()) is None:
        return f"The log has {recorded.type}, but now the session does nothing here."
    proposed = decision[0]
    # The runtime adds facts to a gated proposal. Only what the session itself said is compared.
    said = proposed.model_fields_set
    if type(proposed) is type(recorded):
        ours, theirs = proposed.__dict__, recorded.__dict__
        if all(ours[name] == theirs[name] for name in said):
            return None
    elif isinstance(proposed, _GATED) and proposed.id and proposed.id == _subject(recorded):
        return None  # A gate, the budget or a new binding stood in for it.
    return text_diff(_lines(recorded, said), _lines(proposed, said))


def _subject(event: Event) -> str:
    if isinstance(event, GateConsulted):
        return event.subject
    return event.id if isinstance(event, Subject) else ""


def _lines(event: Event, names: set[str]) -> str:
    shown = {"type": event.type} | event.model_dump(mode="json", include=names)
    return orjson.dumps(shown, option=orjson.OPT_INDENT_2).decode()


def text_diff(recorded: str, now: str) -> str:
    return "\n".join(unified_diff(recorded.splitlines(), now.splitlines(), "recorded", "now", lineterm=""))
