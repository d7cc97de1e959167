"""A shop's support desk with a bit of everything in its log, for the screens to show."""

from dataclasses import replace

import wakelog
from tests.support.mail_fixtures import feed, letter
from wakelog.testing import FunctionModel, ModelError, Usage, call, calls, say


@wakelog.tool(effect="read", untrusted=False)
def find_order(order: str) -> dict:
    """Look an order up."""
    return {"order": order, "item": "Walnut desk lamp", "paid_usd": 84, "status": "delivered"}


@wakelog.tool(risk="red", untrusted=False, preview=lambda a: f"Refund ${a['usd']:.2f} for order {a['order']}")
def refund(order: str, usd: float) -> str:
    """Pay money back."""
    return f"Refunded ${usd:.2f}."


@wakelog.tool(external=False, untrusted=False)
def book_courier(order: str, day: str) -> str:
    """Have a parcel picked up."""
    raise wakelog.OutcomeUnknown("The courier's server closed the connection.")


@wakelog.gate(tools="reply_email")
def no_promised_dates(check):
    if "tomorrow" in check.arguments["body"]:
        return wakelog.refuse("Do not promise a delivery date. Say that the carrier will confirm one.")
    return None


def thinking(thought, *replies):
    return replace(calls(*replies), extra={"reasoning_content": thought})


PLAYS = {
    "mail": [
        thinking("I need the order before I offer anything.", call("find_order", order="1042")),
        call(
            "reply_email",
            body="Sorry about the lamp. A new one will reach you tomorrow.",
            reason="thread_reply",
        ),
        calls(
            say("I cannot promise a date, so I will reword the reply."),
            call(
                "reply_email",
                body="Sorry about the lamp. A new one is on its way, and the carrier will confirm the date.",
                reason="thread_reply",
            ),
        ),
        say("Order 1042 arrived broken. I told the customer that a replacement is on its way."),
    ],
    "refund": [call("find_order", order="1038"), call("refund", order="1038", usd=84), say("Refunded.")],
    "courier": [call("book_courier", order="1029", day="Thursday"), say("The booking is in doubt.")],
    "prices": [
        call("write_file", path="prices.md", content="# Prices\n\nDesk lamp: $84\nFloor lamp: $140\n"),
        say("The price list is written."),
        calls(
            call("write_file", path="prices.md", content="# Prices\n\nDesk lamp: $8\nFloor lamp: $140\n"),
            call("remember", text="The desk lamp now costs $8.", tier="warm"),
        ),
        say("The desk lamp is now listed at $8."),
    ],
    "report": [ModelError("The provider refused the key.", "fatal", billed=False)],
    "sale": [call("ask_owner", question="Should the spring sale include floor lamps?"), say("I have asked.")],
    "timer": [say("Floor lamps are down to 3.")],
}


def play(request):
    if not request.tools:
        return say('{"notes": []}')
    replies = next((replies for start, replies in PLAYS.items() if request.session.startswith(start)), [])
    step = sum(message["role"] == "assistant" for message in request.messages)
    reply = replies[step] if step < len(replies) else say("Done.")
    if isinstance(reply, Exception):
        raise reply
    tokens = 2400 + 310 * step
    return replace(
        reply,
        usage=Usage(tokens, 90, (tokens - 310) * (step > 0), 0, 3100 if step else 8400, 5200 * (step > 0)),
    )


def agent():
    tools = [find_order, refund, book_courier, "mail", "memory", "files"]
    model = FunctionModel(play, name="main", usd_per_call=0.01)
    return wakelog.Agent(
        "lead",
        model,
        instructions="You run the support desk of a lamp shop.",
        tools=tools,
        gates=[no_promised_dates],
    )


async def work(kernel):
    """Gives the name of the mail's session."""
    await kernel.memory.add("Replacements ship free within 30 days.", key="replacements", public=True)
    await kernel.memory.add("The courier loses parcels booked on Fridays.", key="courier", tier="cold")
    await kernel.timers.add("Check the stock.", cron="0 9 * * 1-5")
    await kernel.run("lead", "Write the price list.", session="prices")
    await kernel.snapshot("before-the-sale")
    await kernel.run("lead", "Cut the price of the desk lamp.", session="prices")
    await kernel.run("lead", "Order 1038 was charged twice. Pay one back.", session="refund")
    await kernel.run("lead", "Have order 1029 picked up.", session="courier")
    await kernel.run("lead", "Write the sales report.", session="report")
    await kernel.run("lead", "Plan the spring sale.", session="sale")
    body = "Hello,\n\nthe desk lamp from order 1042 arrived broken. Could you send another?"
    return (await feed(kernel, letter(body, "customer@example.com", "Broken lamp in order 1042"))).session
