"""The service that follows the mailbox. A mail and the cursor past it are one commit.

The Sent folder is read first, so that a mail which the owner has answered comes in with that answer.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any, TypeVar

from wakelog.adapters.mail.account import NoLogin
from wakelog.adapters.mail.folds import CURSORS
from wakelog.adapters.mail.imap import INBOX, Cursor, Fetched, LoginRefused, Mailbox, MailboxError, Renumbered
from wakelog.adapters.mail.parsing import UnreadableMail
from wakelog.kernel.errors import BadInput, Overloaded
from wakelog.kernel.events.mail import MAILBOX, MailboxRead
from wakelog.kernel.intake import tell_owner
from wakelog.kernel.transaction import Transaction

if TYPE_CHECKING:
    from wakelog.adapters.mail.inbox import Arrival
    from wakelog.adapters.mail.office import Office

T = TypeVar("T")

SENT_POLL_S = 15
"""One connection can IDLE in only one folder."""
MAX_RECONNECT_S = 60
REFUSED_RETRY_S = 300
"""Providers lock an account that keeps offering a wrong password."""
REPORT_AFTER_FAILURES = 15

logger = logging.getLogger("wakelog")


class Watcher:
    def __init__(self, office: "Office") -> None:
        self._office = office
        self._host = office.host
        self._failures = 0
        self._reported = False

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except (MailboxError, NoLogin, Overloaded) as error:
                await asyncio.sleep(await self._failed(error))

    async def _follow(self) -> None:
        settings, stop = self._office.settings, threading.Event()
        mailbox, busy = Mailbox(await self._office.account.server(settings.imap)), threading.Lock()

        async def call(work: Callable[[], T]) -> T:
            def locked() -> T:
                with busy:
                    return work()

            result: T = await self._host.runtime.tools.threads.run(locked)
            return result

        def close() -> None:
            with busy:
                mailbox.close()

        try:
            # The inbox is marked before all else, so that what comes from now on counts as new.
            await self._cursor(call, mailbox, INBOX)
            sent = await call(lambda: settings.sent_folder or mailbox.sent_folder())
            while True:
                if sent:
                    await self._read_sent(call, mailbox, sent)
                cursor = await self._read(call, mailbox, INBOX)
                self._failures, self._reported = 0, False
                await call(lambda: _wait(mailbox, cursor, stop))  # noqa: B023
                mailbox.server = await self._office.account.server(settings.imap)
        finally:
            stop.set()
            threading.Thread(target=close, daemon=True).start()

    async def _read_sent(self, call: Any, mailbox: Mailbox, folder: str) -> None:
        try:
            await self._read(call, mailbox, folder)
        except MailboxError as error:
            # A Sent folder that is missing must not keep mail from coming in.
            if isinstance(error, LoginRefused) or "select failed" not in str(error):
                raise
            logger.warning("The folder %s cannot be read: %s", folder, error)

    async def _read(self, call: Any, mailbox: Mailbox, folder: str) -> Cursor:
        cursor = await self._cursor(call, mailbox, folder)
        try:
            mails = mailbox.fetch_after(cursor, folder)
            while item := await call(lambda: next(mails, None)):
                self._host.check_room()
                fetched, cursor = item
                await self._take(folder, fetched, cursor)
        except Renumbered:
            cursor = await call(lambda: mailbox.recover(cursor, folder))
            await self._host.runtime.transact(lambda tx: self._advance(tx, folder, cursor))
            return await self._read(call, mailbox, folder)
        return cursor

    async def _take(self, folder: str, fetched: Fetched, cursor: Cursor) -> None:
        inbox, problem = self._office.inbox, fetched.problem
        arrival: Arrival | None = None
        try:
            arrival = None if problem else await asyncio.to_thread(inbox.read, fetched.raw, True)
        except UnreadableMail as error:
            problem = str(error)

        def take(tx: Transaction) -> None:
            if not self._advance(tx, folder, cursor):
                return
            if folder != INBOX:
                if arrival:
                    inbox.take_sent(tx, arrival.mail)
                return
            savepoint, why = tx.savepoint(), problem
            try:
                if arrival:
                    inbox.take(tx, arrival)
            except (BadInput, ValueError, LookupError) as error:
                tx.restore(savepoint)
                why = f"it could not be taken in ({error})"
            if why:
                inbox.keep_unreadable(tx, fetched.raw, why, report=True)

        await self._host.runtime.transact(take)

    async def _cursor(self, call: Any, mailbox: Mailbox, folder: str) -> Cursor:
        if stored := await self._host.runtime.transact(lambda tx: self._stored(tx, folder)):
            return stored
        first: Cursor = await call(lambda: mailbox.start(folder))

        def begin(tx: Transaction) -> Cursor:
            if (stored := self._stored(tx, folder)) is None:
                self._advance(tx, folder, first)
            return stored or first

        return await self._host.runtime.transact(begin)

    def _key(self, tx: Transaction, folder: str) -> str:
        # The host is left out: a mailbox that moves to another server is renumbered, not new.
        return tx.log.token(f"{self._office.settings.imap_user}\0{folder}")

    def _stored(self, tx: Transaction, folder: str) -> Cursor | None:
        if position := tx.get(CURSORS, self._key(tx, folder)):
            event = tx.record(position).event
            return Cursor(**{field.name: getattr(event, field.name) for field in fields(Cursor)})
        return None

    def _advance(self, tx: Transaction, folder: str, cursor: Cursor) -> bool:
        """False if another worker has been there first."""
        stored = self._stored(tx, folder)
        if stored and stored.uid_validity == cursor.uid_validity and _progress(stored) >= _progress(cursor):
            return False
        tx.append(MAILBOX, MailboxRead(folder=self._key(tx, folder), **asdict(cursor)))
        return True

    async def _failed(self, error: Exception) -> float:
        """Tell the owner once for each outage, and give the time to wait."""
        self._failures += 1
        refused = isinstance(error, LoginRefused) or (isinstance(error, NoLogin) and not error.temporary)
        logger.warning("The mailbox cannot be read: %s", error)
        if not self._reported and (refused or self._failures >= REPORT_AFTER_FAILURES):
            self._reported = True
            text = f"No mail is coming in: {error}. None is lost. Run `wakelog doctor`."
            subject = "The mailbox cannot be read"
            await self._host.runtime.transact(lambda tx: tell_owner(tx, None, "mailbox", subject, text))
        return REFUSED_RETRY_S if refused else min(0.5 * 2 ** min(self._failures - 1, 10), MAX_RECONNECT_S)


def _progress(cursor: Cursor) -> tuple[int, int]:
    return cursor.uid, -len(cursor.backlog)


def _wait(mailbox: Mailbox, cursor: Cursor, stop: threading.Event) -> None:
    try:
        mailbox.wait(cursor, stop, timeout_s=SENT_POLL_S)
    except Renumbered:
        return  # The next reading recovers.
