"""The strict provider really refuses, or every test that leans on it proves nothing."""

import httpx
import pytest

from tests.models.conversation import FETCH, calling, result, system, user
from tests.support.provider import Provider, Refusal, check_request, sign
from tests.support.provider_fixtures import check_outcome

GO = user("Go.")
MARK = {"cache_control": {"type": "ephemeral"}}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "fetch", "input": {}}]}
USE_RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "found"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def thought_after(*messages, tools=(FETCH,)):
    block = {"type": "thinking", "thinking": "Hm.", "signature": sign(messages, tools)}
    return {"role": "assistant", "content": "Yes.", "thinking_blocks": [block]}


def post(provider, dialect, messages, **fields):
    path = {"openai": "/chat/completions", "anthropic": "/v1/messages"}[dialect]
    body = {"model": "strict", "max_tokens": 9, "messages": messages, **fields}
    url = provider.settings(dialect)["api_base"] + path
    return httpx.post(url, json=body, trust_env=False, verify=False)  # Plain HTTP: skip loading certificates.


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([], "user message is required"),
        ([GO, calling("a"), GO], "without a result"),
        ([GO, calling("a", "b"), result("a")], "without a result"),
        ([GO, calling("a", "b"), result("a"), GO, result("b")], "without a result"),
        ([GO, result("a")], "answers no open call"),
        ([GO, calling("a"), result("a"), result("a")], "answers no open call"),
        ([GO, calling("a"), result("a"), calling("a"), result("a")], "used twice"),
        ([GO, calling("a:1"), result("a:1")], "does not match"),
        ([GO, calling("a" * 41), result("a" * 41)], "does not match"),
        ([GO, calling("a"), result("a", None)], "must be a string"),
        ([GO, calling(), GO], "empty list"),
        ([user("")], "must not be empty"),
        ([user(" \n")], "empty or blank"),
        ([user([text("a"), text("")])], "empty or blank"),
        ([system(""), GO], "must not be empty"),
        ([GO, {"role": "assistant", "content": None}, GO], "must not be empty"),
        ([GO, {"role": "assistant", "content": "Yes."}], "must not end"),
        ([{"role": "assistant", "content": "Yes."}, GO], "first turn"),
        ([GO, system("Late.")], "not allowed here"),
        ([user("Edited."), thought_after(GO), GO], "earlier text has changed"),
        ([GO, thought_after(GO, tools=()), GO], "earlier text has changed"),
    ],
)
def test_the_pure_check_refuses(messages, complaint):
    with pytest.raises(Refusal, match=complaint):
        check_request(messages, [FETCH])


@pytest.mark.parametrize("names", [["shop:refund"], ["x" * 65], [""], ["a", "a"], [*map(str, range(129))]])
def test_the_pure_check_refuses_bad_tool_names(names):
    with pytest.raises(Refusal, match="tools"):
        check_request([GO], [{"type": "function", "function": {"name": name}} for name in names])


def test_a_good_conversation_passes_until_it_is_cut():
    start = [system("Help."), GO, GO, calling("a", "b"), result("b", ""), result("a"), GO]
    messages = [*start, thought_after(*start), GO]
    check_request(messages, [FETCH])
    with pytest.raises(Refusal):
        check_request(messages[1:], [FETCH])


@pytest.mark.parametrize(
    ("dialect", "messages", "complaint"),
    [
        ("openai", [GO, calling("a"), GO], "without a result"),
        ("openai", [{**GO, **MARK}], "cache_control"),
        ("openai", [user([text("a", **MARK)])], "cache_control"),
        ("openai", [GO, thought_after(GO, tools=()), GO], "thinking_blocks"),
        ("openai", [GO, calling("a", arguments="{"), result("a")], "JSON object"),
        ("openai", [GO, calling("a", name="a b"), result("a")], "bad tool name"),
        ("openai", [{"content": "a"}], "malformed"),
        ("openai", [user("word " * 200)], "maximum context length is 100 tokens"),
        ("anthropic", [user("word " * 200)], "prompt is too long"),
        ("anthropic", [user([text("a", **MARK)] * 5)], "maximum of 4"),
        (
            "anthropic",
            [user([text("a", **MARK), text("b", cache_control={"ttl": "1h"})])],
            "must not come after",
        ),
        ("anthropic", [user([])], "must not be empty"),
        ("anthropic", [user([text("")])], "must not be empty"),
        ("anthropic", [GO, USE, user([text("First."), USE_RESULT])], "without a result"),
        ("anthropic", [GO, USE, user([USE_RESULT]), USE, user([USE_RESULT])], "used twice"),
    ],
)
def test_the_server_refuses_and_bills_nothing(provider, dialect, messages, complaint):
    provider.expect_refusals()
    provider.context_tokens = 100
    response = post(provider, dialect, messages)
    assert (response.status_code, provider.billed_micros) == (400, 0)
    assert complaint in response.json()["error"]["message"] == provider.refusals[0]


@pytest.mark.parametrize(("added_blocks", "hits"), [(19, True), (20, False)])
def test_a_cache_marker_looks_back_only_twenty_blocks(provider, added_blocks, hits):
    long = "word " * 1000
    post(provider, "anthropic", [user([text(long, **MARK)])])
    post(provider, "anthropic", [user([text(long), *[text("a")] * (added_blocks - 1), text("a", **MARK)])])
    first, second = (request.bill for request in provider.requests)
    assert first.cache_write_tokens == first.input_tokens
    assert second.cached_tokens == (first.input_tokens if hits else 0)


def test_a_plain_request_gets_a_whole_answer(provider):
    assert post(provider, "openai", [GO]).json()["choices"][0]["message"]["content"] == "ok"


@pytest.mark.parametrize("mishap", ["refused", "expected_in_vain", "script_raised"])
def test_the_fixture_fails_a_test_that_missed_a_mishap(mishap):
    with Provider(lambda request: 1 / 0) as provider:
        if mishap == "expected_in_vain":
            provider.expect_refusals()
        else:
            post(provider, "openai", [user("" if mishap == "refused" else "Go.")])
    with pytest.raises(AssertionError):
        check_outcome(provider)
