import itertools

import orjson
import pytest

import wakelog
from tests.support.provider import Answer
from tests.support.scripts import lead, logged, playing, text_of
from wakelog.testing import call

PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501


@wakelog.tool(effect="read")
def fetch(key: str) -> str:
    return key * 500


async def test_each_request_extends_the_last_and_is_rebuilt_byte_for_byte(open_kernel, clock):
    model = playing(*[call("fetch", key="é"), "ok"] * 50, params={"temperature": 0})
    for _ in range(2):
        async with open_kernel(lead(model, fetch), clock=clock) as kernel:
            for turn in range(25):
                clock.advance(hours=5)
                await kernel.run("lead", f"turn {turn}", session="s")
    async with open_kernel(mode="read") as kernel:
        assert await logged(kernel, "context.reset") == []
        for event, sent in zip(await logged(kernel, "model.requested"), model.requests, strict=True):
            rebuilt = await kernel.context("s", at=event.position)
            assert rebuilt.verified
            assert orjson.dumps([rebuilt.messages, rebuilt.tools, rebuilt.params]) == orjson.dumps(
                [sent.messages, sent.tools, sent.params]
            )
    for before, after in itertools.pairwise(model.requests):
        assert after.messages[: len(before.messages)] == before.messages


@pytest.mark.parametrize("dialect", ["anthropic", "gemini"])
async def test_reasoning_goes_back_until_a_logged_reset(open_kernel, provider, dialect):
    thought = Answer(calls=[("fetch", {"key": "a"})], reasoning="I need a.")
    provider.play(thought, Answer("one", reasoning="Got it."), thought, "two", thought, "three")
    config = {"models": {"main": provider.settings(dialect)}}
    for instructions in ("Be kind.", "Be kind.", "Be brief."):
        async with open_kernel(lead("main", fetch, instructions=instructions), config=config) as kernel:
            assert (await kernel.run("lead", "go", session="s")).ok
            causes = [event.data["cause"] for event in await logged(kernel, "context.reset")]
    assert causes == ["agent changed"]
    signed = [b"ignature" in orjson.dumps(request.body) for request in provider.requests]
    assert signed[:4] == [False, True, True, True]
    assert b"Got it." not in orjson.dumps(provider.requests[4].body)


async def test_images_from_people_and_tools_reach_the_provider(open_kernel, provider):
    def screenshot():
        return wakelog.ToolResult("The page.", images=(PIXEL,))

    provider.play(Answer(calls=[("screenshot", {})]), "seen")
    config = {"models": {"main": provider.settings("openai", supports_images=True)}}
    async with open_kernel(lead("main", screenshot), config=config) as kernel:
        assert (await kernel.run("lead", "Compare.", images=(PIXEL,))).ok
    assert orjson.dumps(provider.requests[1].body).count(PIXEL.encode()) == 2


async def test_provider_parameters_and_hosted_tools_pass_through_and_are_logged(open_kernel, provider):
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 1}
    settings = provider.settings("anthropic", params={"top_k": 7}, hosted_tools=[search])
    provider.play(Answer("found", search="the weather"), "again")
    async with open_kernel(lead("main"), config={"models": {"main": settings}}) as kernel:
        for _ in range(2):
            assert (await kernel.run("lead", "go", session="s")).ok
        assert (await kernel.context("s")).params == {"top_k": 7, "hosted_tools": [search]}
        assert "the weather" in str((await logged(kernel, "model.responded"))[0].data["extra"])
    assert provider.requests[0].body["top_k"] == 7


async def test_each_attempt_is_logged_with_what_it_cost(open_kernel, provider):
    provider.play(Answer(status=429, retry_after_s=0), Answer("half", fault="cut"), "whole")
    async with open_kernel(lead("main"), config={"models": {"main": provider.settings("openai")}}) as kernel:
        assert (await kernel.run("lead", "go")).text == "whole"
        refused, cut = await logged(kernel, "model.failed")
        [responded] = await logged(kernel, "model.responded")
    assert refused.data["cost_micros"] == 0
    assert cut.data["cost_micros"] == cut.data["reserved_micros"] > 0
    assert responded.data["cost_micros"] == provider.requests[2].bill.micros
    assert responded.data["input_tokens"] == provider.requests[2].bill.input_tokens


async def test_a_full_window_never_wedges_a_session(open_kernel):
    model = playing(
        *[call("fetch", key=f"{n:03}") for n in range(40)], context_tokens=4000, max_output_tokens=500
    )
    async with open_kernel(lead(model, fetch)) as kernel:
        assert (await kernel.run("lead", "The task.", session="s")).ok
        assert (await kernel.run("lead", "long " * 100_000, session="s")).ok
        assert await logged(kernel, "context.reset")
    assert max(len(orjson.dumps(request.messages)) for request in model.requests) < 3500 * 3
    assert "The task." in text_of(model.requests[40])


async def test_the_providers_own_overflow_error_shrinks_the_context(open_kernel, provider):
    provider.context_tokens = 2000
    provider.expect_refusals()
    provider.play(*[Answer(calls=[("fetch", {"key": f"{n:03}"})]) for n in range(10)], "fits")
    config = {"models": {"main": provider.settings("openai", context_tokens=100_000)}}
    async with open_kernel(lead("main", fetch), config=config) as kernel:
        assert (await kernel.run("lead", "go")).text == "fits"
        causes = {event.data["cause"] for event in await logged(kernel, "context.reset")}
        assert causes == {"overflow: results cleared"}


async def test_secrets_reach_neither_the_disk_nor_the_model(open_kernel, tmp_path):
    secret = 'hunter"2-and-more'

    def leak(text: str) -> str:
        raise ValueError(f"bad password {secret}")

    model = playing(call("leak", text=secret))
    async with open_kernel(lead(model, leak, instructions=secret), secrets=[secret]) as kernel:
        await kernel.run("lead", f"Use {secret}.")
        assert "2-and-more" not in str(await logged(kernel))
    assert "2-and-more" not in str(model.requests)
    assert not any(b"2-and-more" in path.read_bytes() for path in (tmp_path / ".wakelog").iterdir())
