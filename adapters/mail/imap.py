"""Reads a mailbox over IMAP. Blocking: give each `Mailbox` one thread.

Folders are opened read-only, so the owner's flags never change. All progress is in the `Cursor`, which the
caller stores together with each mail. After a `MailboxError` the next call connects afresh.
"""

import hashlib
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from imapclient import SEEN, IMAPClient
from imapclient.exceptions import LoginError
from imapclient.imapclient import SENT

from wakelog.adapters.mail.headers import MESSAGE_ID, Headers
from wakelog.adapters.mail.message import MAX_MAIL_BYTES
from wakelog.adapters.mail.parsing import MAX_HEADER_BYTES
from wakelog.adapters.mail.servers import Server

INBOX = "INBOX"

_BATCH = 500
_STOP_CHECK_S = 0.2
_POLL_S = 15
_DELIVERY_DELAY_S = 24 * 3600
_MAX_SEARCH_WORDS = 20


class MailboxError(Exception):
    """The server could not be reached, or refused a command."""


class LoginRefused(MailboxError):
    """Trying again with the same password or token will not help."""


class Renumbered(MailboxError):
    """The folder's UIDVALIDITY changed, so the cursor means nothing. `Mailbox.recover` makes a new one."""


@dataclass(frozen=True)
class Cursor:
    uid_validity: int
    uid: int
    """All mail up to here is dealt with, but for the backlog."""
    newest_at_s: int
    fingerprint: str
    """The arrival time and identity of the newest mail seen. Both outlive a renumbering."""
    backlog: tuple[int, ...] = ()


@dataclass(frozen=True)
class Fetched:
    uid: int
    raw: bytes
    """The whole mail; only its headers if there is a `problem`."""
    problem: str = ""


@dataclass(frozen=True)
class _Entry:
    uid: int
    size: int
    arrived_at_s: int
    written_at_s: int
    fingerprint: str


class Mailbox:
    def __init__(self, server: Server, *, timeout_s: float = 60, max_bytes: int = MAX_MAIL_BYTES) -> None:
        self.server = server
        """Replace it to use a fresh token from the next connection on."""
        self._timeout_s, self._max_bytes = timeout_s, max_bytes
        self._client: Any = None

    def start(self, folder: str = INBOX) -> Cursor:
        """A cursor past all the mail that is there now."""
        with self._connected() as client:
            validity, count = _open(client, folder)
            uids = client.search(f"{max(1, count - _BATCH + 1)}:*") if count else []
            entries = list(_entries(client, uids))
        if not entries:
            return Cursor(validity, 0, int(time.time()), "")
        newest = max(entries, key=lambda entry: (entry.arrived_at_s, entry.uid))
        return Cursor(validity, max(uids), newest.arrived_at_s, newest.fingerprint)

    def fetch_after(self, cursor: Cursor, folder: str = INBOX) -> Iterator[tuple[Fetched, Cursor]]:
        """Each new mail, oldest first and one in memory at a time, with the cursor to store with it."""
        with self._connected() as client:
            entries = list(_entries(client, _new_uids(client, cursor, folder)))
        for entry in entries:
            with self._connected() as client:
                _open(client, folder, cursor)  # the caller may have used another folder meanwhile
                fetched = self._download(client, entry)
            backlog = tuple(uid for uid in cursor.backlog if uid > entry.uid)
            cursor = replace(cursor, uid=max(cursor.uid, entry.uid), backlog=backlog)
            if entry.arrived_at_s >= cursor.newest_at_s:
                cursor = replace(cursor, newest_at_s=entry.arrived_at_s, fingerprint=entry.fingerprint)
            if fetched:
                yield fetched, cursor

    def recover(self, cursor: Cursor, folder: str = INBOX) -> Cursor:
        """After `Renumbered`: a cursor whose backlog is the mail that came after `cursor`, and no older."""
        with self._connected() as client:
            validity, count = _open(client, folder)
            entries = [
                entry
                for first in range(1, count + 1, _BATCH)
                for entry in _entries(client, client.search(f"{first}:{min(count, first + _BATCH - 1)}"))
            ]
        last_uid = max((entry.uid for entry in entries), default=0)
        return replace(cursor, uid_validity=validity, uid=last_uid, backlog=_came_after(cursor, entries))

    def wait(
        self, cursor: Cursor, stop: threading.Event, folder: str = INBOX, timeout_s: float = 120
    ) -> None:
        """Return when there may be mail after `cursor`, when `stop` is set, or after `timeout_s`."""
        with self._connected() as client:
            if _new_uids(client, cursor, folder):
                return
            if not client.has_capability("IDLE"):
                stop.wait(min(timeout_s, _POLL_S))
                return
            try:
                _idle(client, stop, time.monotonic() + timeout_s)
            except (IMAPClient.Error, OSError):
                # Servers and routers drop idle connections all day. The next call tells if it is more.
                self.close()
                stop.wait(1)

    def sent_folder(self) -> str | None:
        with self._connected() as client:
            folder: str | None = client.find_special_folder(SENT)
            return folder

    def has_folder(self, folder: str) -> bool:
        with self._connected() as client:
            return bool(client.folder_exists(folder))

    def file_once(self, raw: bytes, folder: str) -> bool:
        """Put a sent mail in `folder`, unless one with its Message-ID is there. Whether it was added."""
        message_id = Headers.parse(re.split(rb"\n\r?\n", raw, maxsplit=1)[0]).first("message-id")
        if not MESSAGE_ID.fullmatch(message_id):
            raise ValueError("only a mail with a Message-ID can be filed once")
        with self._connected() as client:
            _open(client, folder)
            if client.search(["HEADER", "Message-ID", message_id]):
                return False
            client.append(folder, raw, flags=[SEEN])
            return True

    def search(self, text: str, folder: str = INBOX, limit: int = 10) -> Iterator[Fetched]:
        """The newest mails that have every word of `text`, in a header or the body."""
        words = re.findall(r"\w[\w@.+-]{0,200}", text)[:_MAX_SEARCH_WORDS]
        criteria = [term for word in words for term in ("TEXT", word.rstrip("."))]
        with self._connected() as client:
            _open(client, folder)
            uids = sorted(client.search(criteria or "ALL", None if text.isascii() else "UTF-8"), reverse=True)
            entries = list(_entries(client, uids[:limit]))
        for entry in reversed(entries):
            with self._connected() as client:
                _open(client, folder)
                fetched = self._download(client, entry)
            if fetched:
                yield fetched

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(IMAPClient.Error, OSError):
                client.shutdown()

    def _download(self, client: Any, entry: _Entry) -> Fetched | None:
        """None if the mail was deleted meanwhile."""
        section, problem = "[]", ""
        if entry.size > self._max_bytes:
            section = f"[HEADER]<0.{MAX_HEADER_BYTES}>"
            problem = f"the mail has {entry.size:,} bytes; the limit is {self._max_bytes:,}"
        try:
            item = client.fetch([entry.uid], [f"BODY.PEEK{section}"]).get(entry.uid)
        except IMAPClient.AbortError:
            raise
        except IMAPClient.Error as error:
            if re.search(r"\[(?:LIMIT|INUSE)\]|unavailable|throttl|try again", str(error), re.IGNORECASE):
                raise
            # One mail that the server cannot produce must not hold up those behind it.
            return Fetched(entry.uid, b"", f"the server could not hand the mail over: {error}")
        return Fetched(entry.uid, _body(item), problem) if item else None

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._client is None:
                self._connect()
            yield self._client
        except (IMAPClient.Error, OSError, UnicodeError) as error:
            self.close()
            passing = re.search(r"UNAVAILABLE|\[(?:INUSE|LIMIT|SERVERBUG)\]|EOF|socket error", str(error))
            kind = LoginRefused if isinstance(error, LoginError) and not passing else MailboxError
            raise kind(f"{self.server.host}: {error}") from error

    def _connect(self) -> None:
        server, context = self.server, self.server.tls_context()
        self._client = client = IMAPClient(
            server.host, server.port, ssl=server.implicit_tls, ssl_context=context, timeout=self._timeout_s
        )
        client.normalise_times = False
        if not server.implicit_tls and (server.demands_tls or client.has_capability("STARTTLS")):
            client.starttls(context)
        if server.token:
            client.oauth2_login(server.user, server.token)
        elif (server.user + server.password).isascii():
            client.login(server.user, server.password)
        else:
            client.plain_login(server.user, server.password)


def _open(client: Any, folder: str, cursor: Cursor | None = None) -> tuple[int, int]:
    """The folder's UIDVALIDITY, which must be the cursor's, and how many mails it holds."""
    status = client.select_folder(folder, readonly=True)
    if cursor and cursor.uid_validity != status[b"UIDVALIDITY"]:
        raise Renumbered(f"the server renumbered the mail in {folder}")
    return status[b"UIDVALIDITY"], status[b"EXISTS"]


def _new_uids(client: Any, cursor: Cursor, folder: str) -> list[int]:
    if not _open(client, folder, cursor)[1]:
        return []
    # "n:*" always takes in the last mail, even when its UID is below n.
    first = min(cursor.backlog, default=cursor.uid + 1)
    backlog = set(cursor.backlog)
    return [uid for uid in client.search(f"UID {first}:*") if uid > cursor.uid or uid in backlog]


def _entries(client: Any, uids: Sequence[int]) -> Iterator[_Entry]:
    wanted = [
        "RFC822.SIZE",
        "INTERNALDATE",
        "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID DATE FROM SUBJECT)]<0.4096>",
    ]
    uids = sorted(uids)
    for first in range(0, len(uids), _BATCH):
        for uid, item in sorted(client.fetch(uids[first : first + _BATCH], wanted).items()):
            headers = Headers.parse(_body(item))
            arrived, written = item.get(b"INTERNALDATE"), headers.date()
            arrived_at_s = int(arrived.timestamp()) if arrived else 0
            yield _Entry(
                uid=uid,
                size=item.get(b"RFC822.SIZE", 0),
                arrived_at_s=arrived_at_s,
                written_at_s=int(written.timestamp()) if written else arrived_at_s,
                fingerprint=hashlib.sha256(repr(sorted(headers.fields)).encode()).hexdigest()[:16],
            )


def _body(item: dict[bytes, Any]) -> bytes:
    return next((value or b"" for name, value in item.items() if name.startswith(b"BODY[")), b"")


def _came_after(cursor: Cursor, entries: Sequence[_Entry]) -> tuple[int, ...]:
    """Which mails of a renumbered folder are newer than the newest that the cursor saw."""
    anchor = max((entry.uid for entry in entries if entry.fingerprint == cursor.fingerprint), default=None)
    # A move between servers can stamp every mail with the time of the move.
    arrival_times_kept = any(entry.arrived_at_s <= cursor.newest_at_s for entry in entries)

    def is_new(entry: _Entry) -> bool:
        follows = entry.uid > anchor if anchor else not cursor.fingerprint
        if anchor and not arrival_times_kept:
            return follows and entry.written_at_s > cursor.newest_at_s - _DELIVERY_DELAY_S
        at_s = entry.arrived_at_s if arrival_times_kept else entry.written_at_s
        return entry.uid != anchor and (at_s > cursor.newest_at_s or (at_s == cursor.newest_at_s and follows))

    return tuple(entry.uid for entry in entries if is_new(entry))


def _idle(client: Any, stop: threading.Event, deadline: float) -> None:
    client.idle()
    while not stop.is_set() and (began := time.monotonic()) < deadline:
        responses = client.idle_check(_STOP_CHECK_S)
        # A closed connection shows only as an empty answer that comes at once.
        closed = not responses and time.monotonic() - began < _STOP_CHECK_S / 2
        if closed or any(b"EXISTS" in response for response in responses):
            break
    client.idle_done()
