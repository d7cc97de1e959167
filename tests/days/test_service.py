"""A day in a small service: signed webhooks from Stripe and GitHub, refunds, and a run that fails."""

import hmac
import json

import httpx
import pytest

import wakelog
from tests.support.mail_fixtures import OWNER
from tests.support.scripts import logged
from wakelog.adapters.http.server import build_app
from wakelog.testing import ModelError, call

SECRETS = {"STRIPE_SECRET": "whsec_of_the_service_day", "GITHUB_SECRET": "the hook of the service day"}
TOKEN = "the-api-token-of-the-service-day"
CENTS = {"ch_small": 1900, "ch_large": 48_000, "ch_unlucky": 2400, "ch_night": 900}
FRAUD = "radar.early_fraud_warning.created"


class Service:
    """The owner's tools with what they did, and the two senders."""

    def __init__(self, day):
        self.day, self.refunds, self.comments = day, [], []

        @wakelog.tool(effect="read", sensitive=True)
        def look_up(charge: str) -> str:
            """Give a charge's amount and customer."""
            return f"{CENTS[charge]} cents, paid by customer@example.com"

        @wakelog.tool(
            risk=lambda arguments: "red" if arguments["cents"] > 5000 else "yellow",
            external=False,
            business_key=lambda arguments: arguments["charge"],
            preview=lambda arguments: f"Refund ${arguments['cents'] / 100:.2f} of {arguments['charge']}",
        )
        def refund(charge: str, cents: int) -> str:
            """Pay a charge back."""
            self.refunds.append(charge)
            return "Refunded."

        def comment(issue: int, text: str) -> str:
            """Comment on a GitHub issue."""
            self.comments.append(issue)
            return "Posted."

        day.agents["lead"]["tools"] = ["memory", look_up, refund, comment]
        day.config["webhooks"] = {
            "stripe": {
                "scheme": "stripe",
                "secret_env": "STRIPE_SECRET",
                "events": ["radar", "charge.dispute"],
            },
            "github": {
                "scheme": "github",
                "secret_env": "GITHUB_SECRET",
                "events": ["issues.opened", "issue_comment"],
                "filter": "sender.type != 'Bot'",
                "session": "issue.id",
            },
        }

    async def open(self):
        await self.day.open()
        self.app = httpx.ASGITransport(build_app(self.day.kernel))

    async def request(self, method, path, **options):
        async with httpx.AsyncClient(transport=self.app, base_url="http://localhost") as http:
            response = await http.request(method, path, **options)
        await self.day.settle()
        return response

    async def owner(self, method, path, **options):
        response = await self.request(method, path, headers={"Authorization": f"Bearer {TOKEN}"}, **options)
        return response.raise_for_status().json()

    async def stripe(self, id, type, charge, secret=SECRETS["STRIPE_SECRET"]):
        body = json.dumps({"id": id, "object": "event", "type": type, "data": {"object": {"charge": charge}}})
        now = self.day.clock.now() // 1000
        proof = f"t={now},v1={hmac.digest(secret.encode(), f'{now}.{body}'.encode(), 'sha256').hex()}"
        headers = {"Stripe-Signature": proof, "Content-Type": "application/json"}
        return await self.request("POST", "/v1/hooks/stripe", content=body, headers=headers)

    async def github(self, id, event, action, issue, text, sender="User"):
        payload = {
            "action": action,
            "issue": {"id": 9000 + issue, "number": issue},
            "sender": {"type": sender},
        }
        payload.setdefault("issue" if event == "issues" else "comment", {})["body"] = text
        body = json.dumps(payload).encode()
        proof = "sha256=" + hmac.digest(SECRETS["GITHUB_SECRET"].encode(), body, "sha256").hex()
        headers = {"X-Hub-Signature-256": proof, "X-GitHub-Delivery": id, "X-GitHub-Event": event}
        headers["Content-Type"] = "application/json"
        return await self.request("POST", "/v1/hooks/github", content=body, headers=headers)

    def will_refund(self, id, charge, *then):
        looking, paying = call("look_up", charge=charge), call("refund", charge=charge, cents=CENTS[charge])
        self.day.scene(id, looking, paying, *then)


@pytest.fixture
def service(day, monkeypatch):
    for name, value in (SECRETS | {"WAKELOG_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    return Service(day)


async def routine_morning(day, service):
    await day.at("08:00")
    for number in range(20):
        assert (await service.stripe(f"evt_paid_{number}", "charge.succeeded", "ch_fine")).status_code == 202
    assert (await service.stripe("evt_forged", FRAUD, "ch_large", secret="a guess")).status_code == 401

    await day.at("08:30")
    service.will_refund("evt_small", "ch_small", "Refunded $19.00.")
    assert not (await service.stripe("evt_small", FRAUD, "ch_small")).json()["duplicate"]
    await day.at("08:45")
    assert (await service.stripe("evt_small", FRAUD, "ch_small")).json()["duplicate"]
    # Another event about the same charge: only the business key stands between it and a second refund.
    service.will_refund("evt_small_again", "ch_small", "It was refunded already.")
    await service.stripe("evt_small_again", FRAUD, "ch_small")

    await day.at("09:15")
    report = ("d1", "issues", "opened", 7, "The export button does nothing when the list is empty.")
    day.scene(report[-1], call("comment", issue=7, text="Which browser?"), "Asked for the browser.")
    opened = (await service.github(*report)).json()
    assert (await service.github(*report)).json()["duplicate"]
    await service.github("d2", "issue_comment", "created", 7, "Which browser?", sender="Bot")
    await service.github("d3", "issues", "labeled", 7, "bug")
    await day.at("10:05")
    day.scene("Firefox", call("comment", issue=7, text="Thanks, that helps."), "Thanked them.")
    answered = await service.github("d4", "issue_comment", "created", 7, "Firefox, on Linux.")
    assert answered.json()["session"] == opened["session"]


async def large_refund(day, service):
    await day.at("11:00")
    service.will_refund("evt_large", "ch_large", "Refunded $480.00.")
    await service.stripe("evt_large", FRAUD, "ch_large")
    [asking] = day.post.texts(OWNER)
    assert "Refund $480.00 of ch_large" in asking and FRAUD in asking

    await day.at("12:00")
    await service.open()  # A deploy, while the request waits and Stripe delivers it again.
    assert (await service.stripe("evt_large", FRAUD, "ch_large")).json()["duplicate"]
    await day.at("13:30")
    assert "ch_large" not in service.refunds
    [asked] = (await service.owner("GET", "/v1/approvals"))["items"]
    await service.owner("POST", f"/v1/approvals/{asked['id']}", json={"decision": "approve"})


async def failed_run(day, service):
    await day.at("14:00")
    no_credit = ModelError("Your credit balance is too low.", "fatal", billed=False)
    service.will_refund("evt_unlucky", "ch_unlucky", no_credit, "Refunded $24.00.")
    await service.stripe("evt_unlucky", FRAUD, "ch_unlucky")

    for number in range(11, 16):
        await day.at(f"14:{number}")
        day.scene(f"Crash {number}.", no_credit, call("comment", issue=number, text="Thanks."), "Thanked.")
        await service.github(f"d{number}", "issues", "opened", number, f"Crash {number}.")

    await day.at("16:00")
    item, *others = (await service.owner("GET", "/v1/pending"))["items"]
    failed, *_ = (await service.owner("GET", "/v1/sessions?status=failed"))["items"]
    [by_stripes_id] = (await service.owner("GET", "/v1/sessions?input_id=evt_unlucky"))["items"]
    session = item["session"]
    assert (item["kind"], failed["session"], by_stripes_id["session"]) == ("failure", session, session)
    told, listed = day.post.texts(OWNER)[-2:]
    assert f"stripe {FRAUD} evt_unlucky" in told
    for text in (told, f"{item['title']} {item['advice']}"):
        assert "credit balance" in text and f"wakelog retry {session}" in text

    ending, *causes = await service.owner("GET", f"/v1/events/{item['id']}/why")
    assert "credit balance" in ending["data"]["reason"]
    assert [each["data"]["tool"] for each in causes if each["type"] == "tool.started"] == [
        "refund",
        "look_up",
    ]
    assert (causes[-1]["type"], causes[-1]["data"]["id"]) == ("webhook.received", "evt_unlucky")

    retried = await service.owner("POST", f"/v1/sessions/{session}/retry")
    assert (retried["status"], retried["text"]) == ("done", "Refunded $24.00.")
    for other in others:
        assert other["advice"] in listed
        await service.owner("POST", f"/v1/sessions/{other['session']}/retry")


async def evening(day, service):
    await day.at("17:20")
    warning = call("notify_owner", text="A chargeback needs your evidence by 15 January")
    day.scene("evt_dispute", day.knowing("final answer goes only to the log", warning), "Told the owner.")
    await service.stripe("evt_dispute", "charge.dispute.created", "ch_fine")

    await day.at("Sat 02:00")
    busy = ModelError("Overloaded.", "transient", billed=False)
    day.scene("evt_night", busy, busy, call("refund", charge="ch_night", cents=900), "Refunded $9.00.")
    await service.stripe("evt_night", FRAUD, "ch_night")


async def test_a_services_day_troubles_the_owner_only_with_what_needs_them(day, service):
    await service.open()
    for part in (routine_morning, large_refund, failed_run, evening):
        await part(day, service)
    await day.at("Mon 07:00")

    assert await day.approvals() == [("Fri 11:00", "refund", "risk")]
    assert day.mails(OWNER) == [
        ("Fri 11:00", "Approval N: refund"),
        ("Fri 14:00", "A run of lead has failed"),
        ("Fri 14:41", "Still open: 5"),
        ("Fri 17:20", "A chargeback needs your evidence by 15 January"),
    ]
    assert service.refunds == ["ch_small", "ch_large", "ch_unlucky", "ch_night"]
    assert service.comments == [7, 7, 11, 12, 13, 14, 15]
    assert [each.data["tool"] for each in await logged(day.kernel, "gate.blocked")] == ["refund"]
    assert day.recipients() == []
    await day.check_nothing_is_left()
