"""What the parts of the mail feature share, and what other features find in `host.parts[Office]`."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from wakelog.adapters.host import Host
from wakelog.adapters.mail.headers import fold_address
from wakelog.adapters.mail.settings import MailSettings
from wakelog.kernel.events.mail import MailSending
from wakelog.kernel.intake import Receipt
from wakelog.kernel.transaction import Transaction

if TYPE_CHECKING:
    from wakelog.adapters.mail.inbox import Inbox


class Office:
    def __init__(self, host: Host, settings: MailSettings) -> None:
        self.host = host
        self.settings = settings
        self.owners = frozenset(fold_address(address.strip()) for address in host.config.owner.email)
        self.decides: Callable[[Transaction, MailSending], bool] = lambda tx, ours: False
        """Whether the owner's reply to this mail of ours is a decision, rather than work for an agent."""

    @cached_property
    def inbox(self) -> "Inbox":
        from wakelog.adapters.mail.inbox import Inbox

        return Inbox(self)

    async def receive(self, raw: bytes, agent: str | None = None, *, vouched: bool = False) -> Receipt:
        """Take in a mail. Only one that is `vouched` for, by the owner's own hands, can prove its sender."""
        return await self.inbox.feed(raw, agent, vouched)
