"""The page itself: who gets it, what it may load, and that no text can act in it."""

import json
from urllib.parse import quote, urlsplit

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

import wakelog
from tests.inspector import office
from tests.support.mail_fixtures import feed, letter
from tests.support.scripts import lead, playing
from wakelog.adapters.http.server import build_app
from wakelog.ops.bench.inspector import served
from wakelog.testing import ModelError, call, calls, say

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = "<img src=planted onerror=alert(1)><script>alert(1)</script><a href=javascript:alert(1)>"
HOSTILE = f"\"'>{MARKUP} ![x](planted) {{{{7*7}}}} \u202egnp.exe {'W' * 200}"
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
DRAWING = "data:image/svg+xml;base64,PHN2Zy8+"
PHONE = {"width": 360, "height": 740}
PLANTED = (
    "main :is(script, iframe, img:not(.picture), a:not([href^='#/'])), dialog :is(script, img), [onerror]"
)


async def hostile_kernel_work(kernel):
    session = "<b>\"'&" + "W" * 60
    await kernel.snapshot("<b>start")
    await kernel.memory.add(HOSTILE, key="<b>key", keywords=(MARKUP,))
    await kernel.timers.add(HOSTILE, every="2h")
    await kernel.run("lead", HOSTILE, session=session, images=(PIXEL, DRAWING))
    await kernel.run("lead", HOSTILE, session="failed", asker=MARKUP)
    await kernel.submit("lead", {MARKUP: HOSTILE}, session="hook")
    await kernel.idle()
    mail = await feed(kernel, letter(HOSTILE, f'"{MARKUP}" <customer@example.org>', MARKUP))
    return session, mail.session


def hostile_agent():
    @wakelog.tool(effect="read", name="echo")
    def echo(value: dict) -> str:
        return json.dumps(value, ensure_ascii=False)

    @wakelog.tool(risk="red", preview=lambda arguments: HOSTILE)
    def launch(text: str) -> None: ...

    @wakelog.tool(external=False)
    def doubt(text: str) -> None:
        raise wakelog.OutcomeUnknown(HOSTILE)

    @wakelog.gate(tools="echo")
    def picky(check):
        return None if check.arguments["value"] else wakelog.refuse(HOSTILE)

    first = [
        say(HOSTILE),
        call("echo", value={MARKUP: HOSTILE, "__proto__": [HOSTILE]}),
        call("echo", value={}),
        call("doubt", text=HOSTILE),
        call("write_file", path="<b>.html", content=HOSTILE),
        call("ask_owner", question=HOSTILE),
    ]
    failure = ModelError(HOSTILE, "fatal", billed=False)
    replies = office.thinking(HOSTILE, *first), calls(call("launch", text=HOSTILE)), failure, HOSTILE, HOSTILE
    model = playing(*replies, name=MARKUP, usd_per_call=0.01)
    return lead(model, echo, launch, doubt, "files", "mail", instructions=HOSTILE, gates=[picky])


async def test_hostile_text_in_every_field_stays_text_and_fits_a_phone(open_kernel, inspect, post):
    async def is_harmless(page, where):
        await page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        await expect(page.get_by_text("Loading…")).to_have_count(0)
        await expect(page.locator(PLANTED)).to_have_count(0)
        await expect(page.locator("main b, dialog b")).to_have_count(0)
        text = await page.locator("body").text_content()
        assert MARKUP[:16] in text or "<b>" in text, where
        assert "\u202e" not in text, where
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], where

    async with open_kernel(hostile_agent(), config=post.config()) as kernel:
        session, mail = map(quote, await hostile_kernel_work(kernel))
        screens = [
            *("sessions", "", "pending", "memory", "timers", "spend?by=model", "history", "log"),
            *(f"session?name={name}" for name in (mail, "hook", "failed")),
            f"rollback?to={quote('<b>start')}",
            f"compare?left={session}&right={mail}",
            f"sessions?q={quote(MARKUP)}",
            *(f"session?name={session}&tab={tab}" for tab in ("events", "context", "")),
        ]
        async with inspect(kernel, "timers", viewport=PHONE) as page:
            for screen in screens:
                await page.evaluate("document.querySelector('h1')?.remove()")
                await page.goto(f"#/{screen}")
                await expect(page.locator("h1")).not_to_have_text("This cannot be shown")
                await is_harmless(page, screen)
            assert [await each.get_attribute("src") for each in await page.locator("img").all()] == [PIXEL]
            for opener in ("Why?", "Edit", "Answer"):
                await page.get_by_role("button", name=opener, exact=True).last.click()
                await is_harmless(page, opener)
                await page.keyboard.press("Escape")


async def test_the_policy_stops_markup_inline_script_and_framing(open_kernel, inspect):
    async with open_kernel(lead(playing())) as kernel, inspect(kernel, expected=["Trusted", "404"]) as page:
        with pytest.raises(Exception, match="TrustedHTML"):
            await page.evaluate("document.body.innerHTML = '<b>'")
        policy = (await page.request.get("./")).headers["content-security-policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= {*policy.split("; ")}
        for name in ("routes.py", "__init__.py", "..%2Froutes.py"):
            assert (await page.request.get(f"inspector/{name}")).status == 404
        await page.goto("#/session?name=nobody")
        await expect(page.get_by_text("There is no session “nobody”.")).to_be_visible()
        await page.goto("#/constructor")
        await expect(page.get_by_text("There is no such screen.")).to_be_visible()


async def test_under_a_prefix_a_browser_is_told_how_to_pair_before_and_after(open_kernel, watched_page):
    async with open_kernel(lead(playing("Hello."))) as kernel:
        app = FastAPI()
        app.include_router(kernel.router(), prefix="/agents")
        async with served(app) as url, watched_page(f"{url}agents/", expected=["401"]) as page:
            assert (await page.goto("./")).status == 401
            await expect(page.get_by_text("wakelog pair")).to_be_visible()
            assert (await page.request.get("inspector/app.js")).status == 401
            await page.goto((await kernel.pair()).path)
            await page.get_by_role("button", name="New task").click()
            await page.get_by_label("What should be done?").fill("Greet.")
            await page.get_by_role("button", name="Start").click()
            await expect(page.locator(".bubble.good")).to_have_text("Hello.")
            await page.context.clear_cookies()
            await page.goto("#/memory")
            await expect(page.get_by_text("wakelog pair")).to_be_visible()


async def test_the_page_catches_up_after_the_server_was_away(open_kernel, watched_page):
    async with open_kernel(lead(playing())) as kernel:
        app = build_app(kernel)
        async with served(app) as url:
            pass
        async with watched_page(url, expected=["net::ERR_"]) as page:
            async with served(app, port := urlsplit(url).port):
                await page.goto((await kernel.pair()).path)
                await expect(page.locator(".connection")).to_have_text("Live")
            await expect(page.locator(".connection")).to_contain_text("Offline")
            await kernel.run("lead", "Asked in the meantime.")
            async with served(app, port):
                await expect(page.locator("a.row")).to_contain_text("Asked in the meantime.")


async def test_the_keyboard_the_theme_and_the_phones_menu_work(open_kernel, inspect):
    async with open_kernel(lead(playing())) as kernel, inspect(kernel, color_scheme="dark") as page:
        await expect(page.locator("main")).to_be_focused()
        await page.keyboard.press("Tab")
        opener = page.get_by_role("button", name="New task")
        await expect(opener).to_have_css("outline-style", "solid")
        await page.keyboard.press("Enter")
        await expect(page.get_by_label("What should be done?")).to_be_focused()
        await page.keyboard.press("Escape")
        await expect(opener).to_be_focused()

        await expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
        await page.get_by_role("button", name="Theme").click()
        await page.set_viewport_size(PHONE)
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
        await page.get_by_role("button", name="More").click()
        await page.get_by_role("link", name="Spend").click()
        await expect(page.locator("h1")).to_have_text("Spend")
        await expect(page.get_by_role("link", name="Timers")).to_be_hidden()
