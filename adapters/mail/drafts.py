"""A draft in a file, for `mail check`."""

import re

from pydantic import TypeAdapter, ValidationError

from wakelog.adapters.mail.office import Office
from wakelog.adapters.mail.parsing import UnreadableMail, parse_mail
from wakelog.adapters.mail.proposals import Proposal, address
from wakelog.adapters.payloads import parse_json
from wakelog.kernel.errors import BadInput
from wakelog.kernel.events.base import Json
from wakelog.kernel.events.sessions import MessageReceived
from wakelog.kernel.transaction import Transaction

_HEADER = re.compile(
    r"(?:to|from|cc|subject|date|received|return-path|delivered-to|message-id|mime-version|content-type|x-[\w-]+):",
    re.IGNORECASE,
)
_ANYONE = "someone@invalid"
_FIELDS = ("to", "cc", "subject", "body", "reason", "sender")


def read_draft(data: bytes) -> Json:
    """As the arguments of `send_email`."""
    try:
        text = data.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        text = data.decode("latin-1").strip()
        if not _HEADER.match(text):  # Only a mail can say what its encoding is.
            raise BadInput("The draft is not UTF-8. Save it with that encoding.") from None
    if re.match(r'\{\s*"', text):
        try:
            given = TypeAdapter(dict[str, str | list[str]]).validate_python(parse_json(data))
        except ValidationError:
            raise BadInput("The fields of a draft must be text.") from None
        known = {k: v if k in ("to", "cc") else str(v) for k, v in given.items() if k in _FIELDS}
        return {"body": ""} | known | {"unknown": sorted(given.keys() - {*_FIELDS})}
    if not _HEADER.match(text):
        return {"body": text}
    try:
        mail = parse_mail(data)
    except UnreadableMail as error:
        raise BadInput(f"The draft cannot be read: {error}.") from None
    sender = f'"{mail.sender_name}" <{mail.sender}>' if mail.sender else ""
    return {"to": mail.to, "cc": mail.cc, "subject": mail.subject, "body": mail.text, "sender": sender}


def judge_draft(office: Office, tx: Transaction, arguments: Json) -> dict[str, str]:
    proposal = Proposal(arguments.get("reason", "owner_request"), arguments["body"])
    proposal.request = MessageReceived(owner=True)
    address(office, tx, proposal, arguments | {"to": arguments.get("to") or _ANYONE})
    failed = office.gates.judge(tx, proposal)
    # A file belongs to no thread, and text can be tried before there is a server to send it.
    if proposal.reason == "thread_reply":
        failed.pop("reason", None)
    if not office.settings.smtp:
        failed.pop("sender", None)
    return failed
