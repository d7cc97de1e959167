"""The log's one writer: it runs queued transactions in order and commits them as a group.

Nobody hears of a transaction, and nothing it started runs, until its events are on disk (P1).
If the commit fails, memory is put back as it was.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from wakelog.kernel import codec
from wakelog.kernel.errors import StorageError
from wakelog.kernel.events.base import Record
from wakelog.kernel.events.log import FORMAT, SYSTEM, LogCreated
from wakelog.kernel.folds import Folds
from wakelog.kernel.log import Log
from wakelog.kernel.ports import Checkpoints, Clock, Row, Store
from wakelog.kernel.session import Sessions
from wakelog.kernel.storable import Storable
from wakelog.kernel.transaction import Transaction

T = TypeVar("T")
Work = Callable[[Transaction], T]
Listener = Callable[[list[Record[Any]]], None]

CHECKPOINT_EVERY_EVENTS = 1000
MAX_GROUP = 500
SLOW_COMMIT_S = 0.002
"""A hop to a thread costs a third of a fast commit, so only slow commits leave the event loop."""

logger = logging.getLogger("wakelog")


class Ledger:
    def __init__(
        self, store: Store, checkpoints: Checkpoints, clock: Clock, storable: Storable, writable: bool = True
    ) -> None:
        self.log = Log(store)
        self.clock = clock
        self.storable = storable
        self.writable = writable
        self.encoder = codec.Encoder(storable)
        self.folds = Folds(self.log, checkpoints)
        self.sessions = Sessions()
        self.position = 0
        self.head = codec.GENESIS
        self.listeners: list[Listener] = []
        """Told of each group of committed records, other workers' too. They must be quick."""
        self.follow_up: Callable[[Transaction, int], None] = lambda tx, done: None
        """Runs after each transaction's work, inside it, with the number of records from before."""
        self._store = store
        self._queue: list[tuple[Work[Any], asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._loaded = False
        self._behind = True
        self._closed = False
        self._commit_s = 0.0

    @property
    def busy(self) -> bool:
        return self._writer is not None

    @property
    def queued(self) -> int:
        return len(self._queue)

    async def open(self) -> None:
        if self.writable:
            await self.transact(_create_log)
        self.log.check_format()

    def transact(self, work: Work[T]) -> asyncio.Future[T]:
        """Run `work` in a transaction. The result, or what it raised, comes after the commit."""
        if self._closed:
            raise StorageError("The kernel is closed.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._queue.append((work, future))
        if self._writer is None:
            self._writer = loop.create_task(self._write())
        return future

    async def close(self) -> None:
        self._closed = True
        if self._writer:
            await self._writer
        if self._loaded:
            self._checkpoint()

    async def _write(self) -> None:
        try:
            while self._queue:
                group, self._queue = self._queue[:MAX_GROUP], self._queue[MAX_GROUP:]
                try:
                    await (self._commit_in_turn(group) if self._store.shared else self._commit(group))
                except Exception as error:
                    for _, future in group:
                        if not future.done():
                            future.set_exception(error)
                if self._queue:
                    await asyncio.sleep(0)
        finally:
            self._writer = None

    async def _commit_in_turn(self, group: list[tuple[Work[Any], asyncio.Future[Any]]]) -> None:
        await asyncio.to_thread(self._store.acquire)
        try:
            await self._commit(group)
        finally:
            self._store.release()

    async def _commit(self, group: list[tuple[Work[Any], asyncio.Future[Any]]]) -> None:
        if self._behind or self._store.shared or not self.writable:
            self._catch_up()
        tx = Transaction(self)
        start = tx.savepoint()
        results = [self._run(tx, work) for work, _ in group]
        if tx.rows:
            try:
                if not self.writable:
                    raise StorageError("This kernel was opened read-only.")
                if self._commit_s < SLOW_COMMIT_S:
                    self._append(tx.rows)
                else:
                    await asyncio.to_thread(self._append, tx.rows)
            except BaseException:
                # The rows may have landed all the same, so look at the store again before going on.
                self._behind = True
                tx.restore(start)
                raise
            self.position, self.head = tx.position, codec.stored_hash(tx.rows[-1])
        self.folds.undo.clear()
        for callback in tx.callbacks:
            _guarded(callback)
        self._publish(tx.records)
        for (_, future), (result, error) in zip(group, results, strict=True):
            if not future.done():
                future.set_exception(error) if error else future.set_result(result)
        if self.position - self.folds.saved_at >= CHECKPOINT_EVERY_EVENTS:
            self._checkpoint()

    def _run(self, tx: Transaction, work: Work[Any]) -> tuple[Any, Exception | None]:
        savepoint = tx.savepoint()
        tx.cause = 0
        try:
            result = work(tx)
            self.follow_up(tx, savepoint[0])
        except Exception as error:
            tx.restore(savepoint)
            tx.woken.clear()
            return None, error
        return result, None

    def _append(self, rows: list[Row]) -> None:
        began = perf_counter()
        self._store.append(rows)
        self._commit_s += (perf_counter() - began - self._commit_s) / 16

    def _catch_up(self) -> None:
        """Take in what was committed before this process started, or by others since."""
        if not self._loaded:
            if self._store.last_position():
                self.log.check_format()
            position = self.folds.load(self.writable)
            self.position, self.head, self._loaded = position, self.log.hash_at(position), True
        while rows := self._store.read(self.position, MAX_GROUP):
            records = [codec.decode(row) for row in rows]
            for record in records:
                self.folds.apply(record, self.log.get)
                self.sessions.apply(record)
            self.folds.undo.clear()
            self.position, self.head = records[-1].position, codec.stored_hash(rows[-1])
            self._publish(records)
        self._behind = False

    def _publish(self, records: list[Record[Any]]) -> None:
        for listener in tuple(self.listeners):
            _guarded(listener, records)

    def _checkpoint(self) -> None:
        if self.writable:
            _guarded(self.folds.save, self.position, self.head)


def _create_log(tx: Transaction) -> None:
    if not tx.position:
        tx.append(SYSTEM, LogCreated(format=FORMAT, key=secrets.token_hex(32)))


def _guarded(function: Callable[..., object], *arguments: Any) -> None:
    """What follows a commit must not turn it into a failure."""
    try:
        function(*arguments)
    except Exception:
        logger.exception("After a commit, %r failed.", function)
