"""Waits: a key, a deadline, and the event that ends it. Waiting costs no task and no session in memory."""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

from wakelog.kernel.events.base import Record, Resuming, Waiting
from wakelog.kernel.folds import Fold
from wakelog.kernel.ports import Clock
from wakelog.kernel.transaction import Transaction

RETRY = "retry:"
"""Starts the key of a wait between attempts."""


class Wait(NamedTuple):
    stream: str
    key: str
    position: int
    deadline: int | None


def _wait(record: Record[Any]) -> Wait | None:
    event = record.event
    return (
        Wait(record.stream, event.key, record.position, event.deadline)
        if isinstance(event, Waiting)
        else None
    )


WAITS: Fold[Wait] = Fold(
    "waits",
    "world",
    Wait,
    (Waiting, Resuming),
    lambda record: (f"{record.event.key}\n{record.stream}",) if record.event.key else (),
    lambda wait, record: _wait(record),
)


def open_wait(tx: Transaction, stream: str, key: str) -> Wait | None:
    return tx.get(WAITS, f"{key}\n{stream}")


def expire(tx: Transaction, due: Wait) -> None:
    if open_wait(tx, due.stream, due.key) == due:
        tx.append(due.stream, tx.record(due.position).event.at_deadline(), cause=due.position)


class Alarm:
    """One timer for all deadlines."""

    def __init__(self, clock: Clock, on_due: Callable[[Wait], object]) -> None:
        self._clock = clock
        self._on_due = on_due
        self._heap: list[tuple[int, int, Wait]] = []
        self._open: dict[tuple[str, str], Wait] = {}
        self._cancel: Callable[[], None] = lambda: None

    def set(self, wait: Wait) -> None:
        if wait.deadline is not None:
            self._open[wait.stream, wait.key] = wait
            heapq.heappush(self._heap, (wait.deadline, wait.position, wait))
            if self._heap[0][2] is wait:
                self._arm()

    def follow(self, record: Record[Any]) -> None:
        """Take in a committed event that begins or ends a wait."""
        self._open.pop((record.stream, record.event.key), None)
        if record.event.key and (wait := _wait(record)):
            self.set(wait)
        elif len(self._heap) > 2 * len(self._open) + 1000:
            self._heap = sorted(entry for entry in self._heap if self._is_open(entry[2]))

    def retries_before(self, at: int) -> bool:
        waits = self._open.values()
        return any(wait.key.startswith(RETRY) and (wait.deadline or 0) <= at for wait in waits)

    def ring(self) -> None:
        """Hand over whatever is due."""
        while self._heap and self._heap[0][0] <= self._clock.now():
            if self._is_open(wait := heapq.heappop(self._heap)[2]):
                del self._open[wait.stream, wait.key]
                self._on_due(wait)
        self._arm()

    def stop(self) -> None:
        self._heap.clear()
        self._open.clear()
        self._cancel()

    def _is_open(self, wait: Wait) -> bool:
        return self._open.get((wait.stream, wait.key)) == wait

    def _arm(self) -> None:
        self._cancel()
        if self._heap:
            self._cancel = self._clock.call_at(self._heap[0][0], self.ring)
