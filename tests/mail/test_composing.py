from dataclasses import replace
from datetime import UTC, datetime
from email import message_from_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakelog.adapters.mail.composing import AI_NOTICES, BadDraft, Draft, compose, message_id_for, reply_to_all
from wakelog.adapters.mail.message import Attachment
from wakelog.adapters.mail.parsing import parse_mail

AT = datetime(2027, 1, 2, tzinfo=UTC)
DRAFT = Draft(sender="lead@example.com", to=("a@example.com",), subject="Offer", body="Hello")


def as_bytes(draft, key="k"):
    return compose(draft, key=key, at=AT).as_bytes()


def reply(headers):
    mail = parse_mail(f"{headers}\n\nHello".encode())
    return reply_to_all(mail, "Köszönöm.", sender="Lead@example.com", own=["info@example.com"])


def test_a_reply_goes_to_all_but_us_and_stays_in_the_thread():
    long_id = f"<{'A' * 120}@example.com>"
    sent = as_bytes(
        reply(
            "From: a@example.com\nTo: LEAD@example.com, b@example.com\nCc: info@example.com, a@example.com\n"
            f"Subject: Ár\nMessage-ID: {long_id}\nReferences: <root@example.com>"
        )
    )
    got = parse_mail(sent)
    assert (got.to, got.cc, got.subject) == (("a@example.com",), ("b@example.com",), "Re: Ár")
    assert (got.in_reply_to, got.references) == (long_id, ("<root@example.com>", long_id))
    assert got.text == f"Köszönöm.\n\n-- \n{AI_NOTICES['en']}"
    assert got.automatic and sent.isascii()


def test_reply_to_is_honoured_and_re_is_not_stacked():
    draft = reply("From: a@example.com\nReply-To: desk@example.com\nSubject: RE: Offer")
    assert (draft.recipients, draft.subject) == (("desk@example.com",), "RE: Offer")


def test_a_follow_up_to_our_own_mail_goes_to_its_recipients():
    assert reply("From: lead@example.com\nTo: a@example.com").to == ("a@example.com",)
    with pytest.raises(BadDraft, match="no recipient"):
        reply("From: lead@example.com\nTo: info@example.com")


def test_a_long_thread_keeps_its_root_and_its_latest():
    ids = tuple(f"<{number}@example.com>" for number in range(100))
    assert parse_mail(as_bytes(replace(DRAFT, references=ids))).references == (ids[0], *ids[-19:])


def test_the_same_key_gives_the_same_bytes_and_another_key_another_id():
    draft = replace(DRAFT, attachments=(Attachment("számla.pdf", "application/pdf", b"\x00\r\n\xff"),))
    got = parse_mail(as_bytes(draft))
    assert as_bytes(draft) == as_bytes(draft) and got.attachments == draft.attachments
    assert (
        got.message_id == message_id_for("k", draft.sender) != parse_mail(as_bytes(draft, "other")).message_id
    )


def test_the_ai_line_cannot_be_left_out():
    with pytest.raises(BadDraft, match="AI"):
        compose(DRAFT, key="k", at=AT, ai_notice=" ")


@pytest.mark.parametrize(
    "change",
    [
        {"to": ("a@example.com\nBcc: b@example.com",)},
        {"to": ("a@example.com\n",)},
        {"cc": ("a@example.com, b@example.com",)},
        {"cc": ("=?utf-8?q?b=40example.net=2C?=@example.com",)},
        {"sender": "Owner <owner@example.com>"},
        {"in_reply_to": "<a@example.com>\nBcc: b@example.com"},
    ],
)
def test_an_address_or_id_cannot_carry_anything_else(change):
    with pytest.raises(BadDraft, match="is not"):
        replace(DRAFT, **change)


PIECES = [
    *'\r\n\x00\x85\u2028\ud800"\\,<é ',
    "Bcc: b@example.net",
    "=?utf-8?q?=0ABcc:_b?=",
    "long words " * 9,
]


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_text_adds_a_header_or_an_address(text):
    def filled(text):
        files = (Attachment(text, text, b"x"),)
        return as_bytes(replace(DRAFT, subject=text, sender_name=text, body=text, attachments=files))

    assert message_from_bytes(filled(text)).keys() == message_from_bytes(filled("plain")).keys()
    got = parse_mail(filled(text))
    assert (got.authors, got.to, len(got.attachments)) == (("lead@example.com",), DRAFT.to, 1)
