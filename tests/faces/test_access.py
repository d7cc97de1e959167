"""Who may do what over HTTP."""

import re
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.support.scripts import lead, logged, playing, text_of
from wakelog.adapters.http.server import build_app

OPEN = {"/healthz", "/v1/hooks/{name}"}


@pytest.fixture
def served(open_kernel, tmp_path):
    @asynccontextmanager
    async def opened(model=None, **options):
        async with open_kernel(lead(model or playing()), **options) as kernel:
            transport = httpx.ASGITransport(build_app(kernel))
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8770") as http:
                yield kernel, http

    return opened


def bearer(tmp_path, name="token"):
    return {"Authorization": f"Bearer {(tmp_path / '.wakelog' / name).read_text()}"}


async def routes(http, tmp_path):
    paths = (await http.get("/openapi.json", headers=bearer(tmp_path))).json()["paths"]
    found = [(m.upper(), re.sub(r"{\w+}", "1", path)) for path in paths.keys() - OPEN for m in paths[path]]
    assert len(found) > 40
    return [*found, ("GET", "/openapi.json")]


async def test_no_route_is_open_and_each_token_does_only_its_job(served, tmp_path):
    async with served() as (kernel, http):
        for method, path in await routes(http, tmp_path):
            assert (await http.request(method, path)).status_code == 401, path
            if (method, path) != ("POST", "/v1/events"):
                response = await http.request(method, path, headers=bearer(tmp_path, "ingest-token"))
                assert response.status_code == 403, path
            if method != "GET":
                response = await http.request(method, path, headers=bearer(tmp_path, "read-token"))
                assert response.status_code == 403, path
        assert (await http.get("/v1/sessions", headers=bearer(tmp_path, "read-token"))).status_code == 200
        assert len(await logged(kernel)) == 1


async def test_the_ingest_token_does_not_speak_as_the_owner_or_use_up_their_ids(served, tmp_path):
    model = playing()
    async with served(model) as (kernel, http):
        for name in ("ingest-token", "token"):
            response = await http.post(
                "/v1/events", json={"text": "hi", "id": "1"}, headers=bearer(tmp_path, name)
            )
            assert not response.json()["duplicate"]
            await kernel.idle()
        assert [event.data["owner"] for event in await logged(kernel, "message.received")] == [False, True]
    assert '<wakelog-untrusted source="message from the ingest token">' in text_of(model.requests[0])


async def test_a_chats_preview_neither_spends_a_link_nor_is_signed_in(served):
    async with served() as (kernel, http):
        link = await kernel.pair()
        preview = await http.get(f"{link.path}&ask=1")
        assert link.path.partition("=")[2] in preview.text and "set-cookie" not in preview.headers
        assert (await http.get(link.path)).status_code == 303
        assert "<b>" not in (await http.get("pair", params={"code": '"><b>', "ask": 1})).text


def test_no_link_is_made_for_an_address_that_the_server_would_turn_away(cli):
    cli.write("wakelog.toml", '[server]\nhosts = ["Agent.example.com"]')
    assert "whole address" in cli("pair", "--url", "agent.example.com", code=2).stderr
    assert '["other.example.com"]' in cli("pair", "--url", "https://other.example.com:8443/", code=2).stderr
    with cli.serve():
        assert cli("pair", "--url", "https://agent.example.com").stdout.strip().endswith("&ask=1")


async def test_a_pairing_link_works_once_and_not_when_old(served, clock):
    async with served(clock=clock) as (kernel, http):
        old = await kernel.pair()
        clock.advance(minutes=11)
        assert (await http.get(old.path)).status_code == 401
        link = await kernel.pair()
        paired = await http.get(link.path)
        assert (paired.status_code, "HttpOnly" in paired.headers["set-cookie"]) == (303, True)
        assert (await http.get(link.path)).status_code == 401
        assert (await http.get("/v1/sessions")).status_code == 200
        clock.advance(days=31)
        assert (await http.get("/v1/sessions")).status_code == 401


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"x-wakelog": "1", "sec-fetch-site": "same-origin"}, 202),
        ("POST", {"origin": "http://example.com"}, 401),
        ("POST", {"x-wakelog": "1", "sec-fetch-site": "same-site"}, 401),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 401),
    ],
)
async def test_another_site_cannot_use_the_cookie(served, method, headers, status):
    async with served() as (kernel, http):
        await http.get((await kernel.pair()).path)
        assert (
            await http.request(method, "/v1/events", json={"text": "hi"}, headers=headers)
        ).status_code == status


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("rebound.example.com", 421),
        ("127.0.0.1.example.com:8770", 421),
        ("[::1]:8770", 200),
        ("Agent.example.com", 200),
    ],
)
async def test_only_listed_names_are_answered(served, tmp_path, name, status):
    async with served(config={"server": {"hosts": "agent.example.com"}}) as (_, http):
        assert (
            await http.get("/v1/sessions", headers=bearer(tmp_path) | {"host": name})
        ).status_code == status


async def test_a_generated_token_never_reaches_the_log(served, tmp_path):
    async with served() as (kernel, _):
        await kernel.run("lead", bearer(tmp_path)["Authorization"])
        assert (await logged(kernel, "message.received"))[0].data["text"] == "Bearer [secret]"
