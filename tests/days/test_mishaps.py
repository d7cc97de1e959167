"""Where features meet: what is already with the owner, or cannot be answered, is not chased."""

import pytest

import wakelog
from tests.support.mail_fixtures import CUSTOMER, OWNER, letter
from wakelog.testing import ModelError, call

REPLY = call("reply_email", body="It arrives on Monday.", reason="thread_reply")
DELEGATE = call("delegate", agent="warehouse", task="Track it.", acceptance=[{"review": "It names a day."}])


@pytest.fixture
async def shop(day):
    @wakelog.tool(effect="read", sensitive=True)
    def address() -> str:
        """Give the customer's address."""
        return "1 High Street"

    day.agents["lead"]["tools"] = ["mail", "team", address]
    day.agents["warehouse"] = {"model": "main"}
    await day.open()
    return day


async def result_comes(day, *then):
    day.scene("Track it.", "Monday.")
    await day.mail("08:00", letter("Where is my order?"), DELEGATE, "I have asked.", *then)


@pytest.mark.parametrize("happened", [True, False])
async def test_a_reply_that_may_have_gone_out_is_not_chased_until_it_is_settled(shop, happened):
    def loses_the_confirmation(news):
        shop.post.server.faults["accepted" if happened else "body"] = "drop"
        return REPLY

    def recovers(news):
        shop.post.server.faults.clear()
        return "It may have gone out."

    await result_comes(shop, loses_the_confirmation, recovers)
    await shop.at("12:00")
    [unknown] = await shop.kernel.pending(kind="unknown")
    if not happened:
        shop.scene("did not take effect", REPLY, "Answered.")
    await shop.kernel.settle(unknown.id, happened=happened)
    await shop.settle()
    await shop.at("Mon 07:00")
    assert [subject for _, subject in shop.mails(OWNER)] == ["Outcome unknown N: reply_email"]
    assert shop.recipients() == [CUSTOMER] and not await shop.kernel.pending()


async def test_a_reply_that_waits_for_approval_is_not_chased(shop):
    await result_comes(shop, call("address"), REPLY, "Answered.")
    await shop.mail("12:00", shop.owners_reply("Approval", "approve"))
    await shop.at("Mon 07:00")
    assert shop.mails(OWNER) == [("Fri 08:00", "Approval N: reply_email")]
    await shop.check_nothing_is_left()


async def test_a_patrol_that_finds_the_lead_busy_still_nudges_it_before_troubling_the_owner(shop):
    slow = ModelError("Overloaded.", "transient", billed=False, retry_after_s=300)
    shop.scene("Track it.", *[slow] * 5, "Monday.")
    nudged = shop.knowing("Pass it on now", REPLY)
    await shop.mail(
        "08:00", letter(), DELEGATE, "I have asked.", slow, slow, "Good to know.", nudged, "Done."
    )
    await shop.at("Mon 07:00")
    assert shop.mails(OWNER) == [] and shop.recipients() == [CUSTOMER]
    await shop.check_nothing_is_left()


async def test_a_question_from_someone_who_unsubscribed_goes_to_the_digest_with_no_nudge(shop):
    await shop.mail("08:00", letter("No more mail, please."), call("unsubscribe"), "They are unsubscribed.")
    await shop.mail("09:00", letter("Where is my refund?", subject="Refund"), "I cannot write to them.")
    await shop.at("Mon 07:00")
    [digest] = shop.post.texts(OWNER)
    assert "Where is my refund?" in digest and "No more mail" not in digest
