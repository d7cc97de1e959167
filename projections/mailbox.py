"""A full-text index of the mail in the log. It holds words and positions; the text stays in the log."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import DDL, Connection, MetaData, event

from wakelog.kernel.events.base import Record
from wakelog.kernel.events.mail import MailFound, MailReceived, MailSent
from wakelog.projections.views import Projection

MAX_INDEXED_CHARS = 100_000
MAX_QUERY_WORDS = 20

_tables = MetaData()
_CREATE = "CREATE VIRTUAL TABLE mailbox USING fts5(words, people, content='', tokenize='porter unicode61')"
event.listen(_tables, "after_create", DDL(_CREATE))  # type: ignore[no-untyped-call]
event.listen(_tables, "before_drop", DDL("DROP TABLE IF EXISTS mailbox"))  # type: ignore[no-untyped-call]


def search_mail(connection: Connection, query: str, correspondent: str, limit: int) -> list[int]:
    """The newest mails with every word, and with this token among their correspondents if one is given."""
    terms = [f'words: "{word}"' for word in re.findall(r"[^\W_]+", query)[:MAX_QUERY_WORDS]]
    terms.append(f'people: "{_word(correspondent) if correspondent else "all"}"')
    found = "SELECT rowid FROM mailbox WHERE mailbox MATCH ? ORDER BY rowid DESC LIMIT ?"
    return list(connection.exec_driver_sql(found, (" AND ".join(terms), limit)).scalars())


def _word(token: str) -> str:
    return f"{token.encode().hex()}0"  # The stemmer leaves alone what ends in a digit.


def _apply(connection: Connection, records: Sequence[Record[Any]]) -> None:
    rows = []
    for record in records:
        mail = record.event
        if not record.erased and getattr(mail, "purpose", "") not in ("notice", "progress"):
            words = (
                mail.name,
                mail.address,
                *mail.to,
                *mail.cc,
                mail.subject,
                *getattr(mail, "attachments", ()),
            )
            text = f"{' '.join(words)} {mail.text[:MAX_INDEXED_CHARS]}"
            rows.append((record.position, text, " ".join(["all", *map(_word, mail.correspondents)])))
    if rows:
        connection.exec_driver_sql("INSERT INTO mailbox (rowid, words, people) VALUES (?, ?, ?)", rows)


MAILBOX_INDEX = Projection("mailbox", _tables, (MailReceived, MailSent, MailFound), _apply)
