"""No side effect is silently repeated (P2): unknown calls, business keys, and settling."""

from collections.abc import Iterable
from typing import Any

from wakelog.kernel.errors import Conflict, NotFound
from wakelog.kernel.events.base import Record
from wakelog.kernel.events.log import RolledBack
from wakelog.kernel.events.tools import ToolFinished, ToolInterrupted, ToolSettled, ToolStarted, ToolUnknown
from wakelog.kernel.folds import ROLLBACKS, Fold
from wakelog.kernel.gates import Check, Gate, Judgement, ask, refuse
from wakelog.kernel.masks import hidden_ranges, is_hidden
from wakelog.kernel.transaction import Transaction

Unsettled = tuple[tuple[str, str, int], ...]
"""Session, call id and the position of `tool.unknown`."""


def _fingerprints(record: Record[Any]) -> tuple[str, ...]:
    event = record.event
    fingerprint = event.fingerprint if type(event) is ToolUnknown else event.settles
    return (fingerprint,) if fingerprint else ()


def _unsettled(calls: Unsettled | None, record: Record[Any]) -> Unsettled | None:
    call = record.stream, record.event.id
    others = tuple(other for other in calls or () if other[:2] != call)
    return (*others, (*call, record.position)) if type(record.event) is ToolUnknown else others or None


def _business_keys(record: Record[Any]) -> tuple[str, ...]:
    event = record.event
    key = event.business_key if type(event) is ToolStarted else event.frees_key
    return (key,) if key else ()


def _forgotten_keys(record: Record[Any]) -> Iterable[str]:
    event = record.event
    if type(event) is RolledBack:
        return event.calls
    return (event.fingerprint,) if event.approval and event.fingerprint else ()


FORGOTTEN: Fold[int] = Fold(
    "forgotten calls",
    "world",
    int,
    (RolledBack, ToolStarted),
    _forgotten_keys,
    lambda rollback, record: record.position if type(record.event) is RolledBack else None,
)
"""By fingerprint, the rollback that hid a call, until someone approves its repeat."""
UNSETTLED: Fold[Unsettled] = Fold(
    "unsettled", "world", Unsettled, (ToolUnknown, ToolFinished, ToolSettled), _fingerprints, _unsettled
)
BUSINESS_KEYS: Fold[tuple[str, str]] = Fold(
    "business keys",
    "world",
    tuple[str, str],
    (ToolStarted, ToolFinished, ToolInterrupted, ToolSettled),
    _business_keys,
    lambda user, record: (record.stream, record.event.id) if type(record.event) is ToolStarted else None,
)


def _no_repeat(check: Check) -> Judgement:
    session = check.session
    assert check.tool
    user = check.tx.get(BUSINESS_KEYS, check.business_key) if check.business_key else None
    if user and user != (session.name, check.id):
        return refuse(f"{check.tool.name} was already called for this very thing, and may be only once.")
    same = check.tx.get(UNSETTLED, check.fingerprint) if check.fingerprint else None
    doubts = [position for _, _, position in same or ()]
    if session.unknown:
        doubts += [
            record.position for record in session.unknown.values() if record.event.tool == check.tool.name
        ]
    if doubts:
        return ask(
            f"An earlier call to {check.tool.name} may already have taken effect. "
            f"Check, then say so with `wakelog settle {doubts[0]}`."
        )
    if check.fingerprint in session.confirmed:
        return ask("This very call was made before, and it turned out to have taken effect.")
    return _no_forgotten_repeat(check.tx, check.fingerprint) if check.fingerprint else None


def _no_forgotten_repeat(tx: Transaction, fingerprint: str) -> Judgement:
    if (masks := tx.get(ROLLBACKS, "")) and (rollback := tx.get(FORGOTTEN, fingerprint)):
        call = tx.record(tx.record(rollback).event.calls[fingerprint])
        if not is_hidden(hidden_ranges(masks, call.stream), rollback):
            return ask(f"This very call was made before, at event {call.position}, and then rolled back.")
    return None


REPEAT_GATE = Gate("repeat", _no_repeat)


def settle(
    tx: Transaction, position: int, happened: bool, detail: str = "", by: str = "owner"
) -> Record[Any]:
    """Say what became of the unknown call that was logged at `position`."""
    record = tx.record(position)
    unknown = record.event
    if not isinstance(unknown, ToolUnknown):
        raise NotFound(f"Event {position} is {unknown.type}, not a call with an unknown outcome.")
    if unknown.id not in tx.session(record.stream).unknown:
        raise Conflict(f"The call at {position} is already settled.")
    settled = ToolSettled(
        id=unknown.id,
        tool=unknown.tool,
        happened=happened,
        settles=unknown.fingerprint,
        frees_key="" if happened else unknown.business_key,
        by=by,
        detail=detail,
    )
    return tx.append(record.stream, settled, cause=position)
