"""A mail that has been read."""

from dataclasses import dataclass, field
from datetime import datetime

MAX_MAIL_BYTES = 75 * 2**20  # room for 50 MB of attachments in base64


@dataclass(frozen=True)
class Attachment:
    name: str
    """As the sender gave it, without folders. Not unique, and may be empty."""
    media_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Heading:
    """Addresses are bare, in lower case. Message ids are in angle brackets. What is absent is empty."""

    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    reply_to: tuple[str, ...]
    subject: str
    message_id: str
    in_reply_to: str = ""
    references: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Mail(Heading):
    sender_name: str
    authors: tuple[str, ...]
    """Every address in every From header; more than one is a sign of forgery."""
    text: str
    folded_text: str
    """`text` without the earlier mail that it quotes."""
    date: datetime | None
    attachments: tuple[Attachment, ...]
    automatic: bool
    """A bounce, auto-reply, report or notice, or from a no-reply address."""
    is_list: bool
    authentication_results: tuple[str, ...]
    """Topmost first."""
    received: str
    """The topmost Received header."""

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.authors, *self.reply_to, *self.to, *self.cc)))

    @property
    def cited(self) -> tuple[str, ...]:
        """The ids of the earlier mails, nearest first."""
        return tuple(dict.fromkeys(filter(None, (self.in_reply_to, *reversed(self.references)))))
