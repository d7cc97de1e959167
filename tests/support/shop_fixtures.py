"""A small shop agent whose sessions are replayed, forked and audited."""

import orjson
import pytest

import wakelog
from tests.support.scripts import lead


class Shop:
    """`done` lists every call that really ran."""

    def __init__(self):
        self.done = []

        @wakelog.tool(effect="read", untrusted=False)
        def look_up(order: str) -> str:
            """Look an order up."""
            self.done.append(("look_up", order))
            return f"Order {order} cost 500 (look {len(self.done)})."

        @wakelog.tool(business_key=lambda arguments: arguments["order"], untrusted=False)
        def refund(order: str, cents: int) -> str:
            """Refund an order."""
            self.done.append(("refund", order, cents))
            return f"Refunded {cents}."

        @wakelog.tool(risk="red", untrusted=False)
        def close_account(customer: str) -> str:
            """Close an account for good."""
            self.done.append(("close_account", customer))
            return "Closed."

        self.tools = [look_up, refund, close_account]

    def agent(self, model, **settings):
        return lead(model, *self.tools, **{"instructions": "You run a shop.\nBe brief."} | settings)


@wakelog.gate(tools=["refund"])
def small_refunds(check):
    return wakelog.refuse("At most 100.") if check.arguments["cents"] > 100 else None


def upload(value, name="chat.json"):
    return wakelog.Upload(name, value if isinstance(value, bytes) else orjson.dumps(value))


@pytest.fixture
def shop():
    return Shop()
