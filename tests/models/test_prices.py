"""Costs agree with litellm's own calculator, and never pass the worst case."""

import random

import pytest

from wakelog.adapters.models.library import load_litellm, look_up
from wakelog.adapters.models.prices import Counts, prices_for
from wakelog.adapters.models.settings import ModelSettings

LISTED = ["gpt-4o", "gpt-5.6", "claude-sonnet-4-5", "claude-haiku-5-5", "gemini/gemini-2.5-pro"]
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
ONE_AND_FOUR = {"usd_per_million": {"input": 1, "output": 4}}


def prices(model, **fields):
    provider, listed = look_up(model, None)
    return prices_for(ModelSettings(model=model, **fields), listed, marks_cache=provider == "anthropic")


@pytest.mark.parametrize("model", LISTED)
@pytest.mark.parametrize("input_tokens", [5000, 200_000, 200_001, 400_000])
@pytest.mark.parametrize("params", [{}, {"service_tier": "priority"}])
def test_listed_costs_match_litellms_calculator(model, input_tokens, params):
    litellm = load_litellm()
    written = 1000 if "cache_creation_input_token_cost" in litellm.model_cost[model] else 0
    details = {"cached_tokens": 2000, "cache_creation_tokens": written}
    usage = litellm.Usage(prompt_tokens=input_tokens, completion_tokens=333, prompt_tokens_details=details)
    expected_usd = sum(litellm.cost_per_token(model, usage_object=usage, **params))
    cost = prices(model, params=params).cost_micros(Counts(input_tokens, 333, 2000, written))
    assert cost == pytest.approx(expected_usd * 1e6, abs=1)


def test_a_fraction_of_a_micro_dollar_is_rounded_up_but_float_noise_is_not():
    cheap = prices("openai/m", usd_per_million={"input": 0.1, "output": 0.2})
    assert [cheap.cost_micros(Counts(*tokens)) for tokens in [(1, 0), (10, 10), (11, 10)]] == [1, 3, 4]


def test_a_free_model_costs_zero_and_is_not_unknown():
    free = prices("openai/m", usd_per_million={"input": 0, "output": 0})
    assert (free.cost_micros(Counts(9, 9)), free.worst_case_micros(9, 1000, 9)) == (0, 0)


@pytest.mark.parametrize(
    ("fields", "micros"),
    [
        ({}, 3750),
        ({"cache_lifetime": "1h"}, 6000),
        (ONE_AND_FOUR, 1250),
        ({**ONE_AND_FOUR, "cache_lifetime": "1h"}, 2000),
    ],
)
def test_cache_writes_carry_the_premium_of_their_lifetime(fields, micros):
    assert prices("claude-sonnet-4-5", **fields).cost_micros(Counts(1000, 0, cache_write=1000)) == micros


def test_a_hosted_tool_without_a_price_makes_the_worst_case_unknown():
    unpriced = prices("claude-sonnet-4-5", hosted_tools=[{"type": "code_execution_20250825"}])
    assert unpriced.worst_case_micros(100, 200_000, 100) is None


def test_the_worst_case_is_no_looser_than_stated():
    assert prices("openai/m", **ONE_AND_FOUR).worst_case_micros(1000, 32_000, 500) == 1000 + 1024 + 500 * 4


@pytest.mark.parametrize("model", LISTED)
@pytest.mark.parametrize("fields", [{}, {"cache_lifetime": "1h"}, {"hosted_tools": [SEARCH]}])
def test_no_possible_report_costs_more_than_the_worst_case(model, fields):
    chance, table, window = random.Random(1), prices(model, **fields, usd_per_hosted_use=0.01), 500_000

    def up_to(limit):
        return chance.choice([0, limit, chance.randint(0, limit)])

    for _ in range(300):
        request_bytes, uses = chance.randint(1, window), up_to(table.max_hosted_uses)
        tokens = up_to(request_bytes) + up_to(uses * window)
        written = up_to(tokens) if "claude" in model or model == "gpt-5.6" else 0
        counts = Counts(tokens, up_to(4096 * (uses + 1)), up_to(tokens - written), written, hosted_uses=uses)
        assert table.cost_micros(counts) <= table.worst_case_micros(request_bytes, window, 4096)


def test_no_listed_chat_model_breaks_the_price_table():
    settings = ModelSettings(model="any")
    entries = [entry for entry in load_litellm().model_cost.values() if entry.get("mode") == "chat"]
    tables = [prices_for(settings, entry, marks_cache=False) for entry in entries]
    known = [table for table in tables if table.tiers]
    assert len(known) > 0.9 * len(entries)
    assert all(t.cost_micros(Counts(500, 50)) <= t.worst_case_micros(500, 8000, 50) for t in known)
