"""The guides' examples do what their pages say."""

import tomllib
from pathlib import Path

from click.testing import CliRunner
from fastapi.testclient import TestClient

import wakelog
from tests.docs.pages import PAGES
from tests.support.mail_fixtures import CUSTOMER, OWNER, Post, from_owner, letter
from tests.support.scripts import playing, text_of, tool_results, until
from wakelog.ops.cli.app import cli
from wakelog.ops.cli.main import load_commands
from wakelog.testing import FunctionModel, call


def config_of(page):
    return tomllib.loads(PAGES[page].blocks("toml")[0].code)


async def test_the_tutorials_agent_answers_a_customer_and_refunds_once_the_owner_replies(
    run_page, smtp_server, dovecot, monkeypatch
):
    await run_page("tutorial.md")
    post = Post(smtp_server("tls", login=True))
    load_commands()
    init = next(words for words in PAGES["tutorial.md"].commands() if words[0] == "init")
    CliRunner().invoke(cli, init, catch_exceptions=False)
    config = tomllib.loads(Path("wakelog.toml").read_text())
    config["agents"]["lead"] |= config_of("tutorial.md")["agents"]["lead"]
    config |= post.config(imap=dovecot.url, ca_file=str(dovecot.ca_file), password_env="MAIL_PASSWORD")
    monkeypatch.setenv("MAIL_PASSWORD", dovecot.password)

    def script(request):
        if not request.tools:
            return "ALLOW"
        if results := tool_results(request):
            return results[-1]
        if "A-1" in text_of(request):
            return call("refund", order="A-1", cents=900)
        known = "opens at nine" in text_of(request)
        return call("reply_email", body="At nine." if known else "No idea.", reason="thread_reply")

    async with wakelog.open(config=config, models={"main": FunctionModel(script)}) as kernel:
        await kernel.memory.add("The shop opens at nine, Monday to Saturday.", public=True)
        dovecot.deliver(letter("When do you open?"))
        assert await until(lambda: post.texts(CUSTOMER)) == ["At nine."]

        dovecot.deliver(from_owner("Refund 900 cents for order A-1."))
        [request] = await until(lambda: [m for m in post.sent(OWNER) if "Approval" in m["Subject"]])
        dovecot.deliver(from_owner("approve", answers=request))
        await until(lambda: "Refunded 900 cents for A-1." in post.texts(OWNER))

        assert "only once" in (await kernel.run("lead", "Refund A-1 again.")).text


async def test_the_tool_gate_projection_and_input_work_together(run_page):
    shop = await run_page("extending.md")
    small, large = (call("give_credit", account=7, cents=cents) for cents in (500, 50_000))
    model = playing(large, small, "done", small)
    async with wakelog.open(config=config_of("extending.md"), models={"main": model}) as kernel:
        await kernel.run("lead", "Make it up to account 7.")
        refusal, credited = tool_results(model.requests[-1])
        assert "at most 10,000" in refusal and credited == "Credited."
        [row] = await kernel.rows("credits", where=("account=7",))
        assert row["cents"] == 500
        assert not await kernel.rows("credits", at=row["position"] - 1)

        for _ in range(2):
            shop.tickets.put_nowait({"id": 1, "text": "Give me credit."})
        await shop.tickets.join()
        await kernel.idle()
        assert len(await kernel.events(type="webhook.received")) == 1
        assert [approval.gates for approval in await kernel.approvals()] == [("small_credits",)]
        assert len(shop.credits) == 1


async def test_the_embedded_service_takes_an_event_once_and_guards_the_api(run_page, tmp_path):
    service = await run_page("embedding.md")
    app = service.create_app({}, playing(), tmp_path)
    app.dependency_overrides[service.current_user] = lambda: "17"
    with TestClient(app) as client:
        assert [client.post("/orders/A-1/late").json()["duplicate"] for _ in range(2)] == [False, True]
        assert client.get("/agents/v1/sessions").status_code == 401
        owner = {"Authorization": f"Bearer {(tmp_path / 'token').read_text()}"}
        path = client.post("/agents/v1/pairings", headers=owner).json()["path"]
        client.get(f"/agents/{path}", follow_redirects=False)
        assert len(client.get("/agents/v1/sessions").json()["items"]) == 1
