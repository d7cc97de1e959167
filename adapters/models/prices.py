"""What an attempt cost, and the most that it could. Exact integer arithmetic, rounded up once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from wakelog.adapters.models.settings import ModelSettings, TokenPrices
from wakelog.kernel.models import CacheLifetime

PICOS_PER_USD = 10**12
PICOS_PER_MICRO = 10**6
FRAMING_TOKENS = 1024
"""What a provider adds to the prompt by itself: role markers and its instructions for tools."""
UNCAPPED_HOSTED_USES = 10
"""Assumed of a hosted tool without `max_uses`."""
_CACHE_WRITE_PREMIUM = {"5m": 1.25, "1h": 2.0}
_LONG_PROMPT_PRICE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


@dataclass(frozen=True, slots=True)
class Tier:
    """Pico-dollars per token, for prompts of more than `above_tokens`."""

    above_tokens: int
    input: int
    output: int
    cached: int
    cache_write: int
    image_output: int


@dataclass(frozen=True, slots=True)
class Counts:
    """A provider's report. `input` includes both kinds of cache tokens, and `output` the images."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    image_output: int = 0
    hosted_uses: int = 0
    stated_usd: float = 0
    """The cost that came with the report, if any. On some routes only this shows hosted uses."""


@dataclass(frozen=True, slots=True)
class Prices:
    tiers: tuple[Tier, ...]
    """From short prompts to long ones; empty when the price is unknown."""
    request_picos: int
    hosted_use_picos: int | None
    max_hosted_uses: int
    hosted_result_tokens: int | None
    heeds_stated_cost: bool

    def cost_micros(self, counts: Counts) -> int | None:
        counted = self._counted_micros(counts)
        if not (self.heeds_stated_cost and counts.stated_usd > 0):
            return counted
        return max(counted or 0, _micros(_picos(counts.stated_usd)))

    def saved_micros(self, counts: Counts) -> int:
        """Against the same tokens with no cache. 0 when the price is unknown."""
        plain = self._counted_micros(replace(counts, cached=0, cache_write=0))
        return (plain or 0) - (self._counted_micros(counts) or 0)

    def _counted_micros(self, counts: Counts) -> int | None:
        if not self.tiers:
            return None
        tier = self._tiers_up_to(counts.input)[-1]
        token_picos = (
            max(0, counts.input - counts.cached - counts.cache_write) * tier.input
            + counts.cached * tier.cached
            + counts.cache_write * tier.cache_write
            + max(0, counts.output - counts.image_output) * tier.output
            + counts.image_output * tier.image_output
        )
        return self._total_micros(token_picos, counts.hosted_uses)

    def worst_case_micros(self, request_bytes: int, window_tokens: int, output_tokens: int) -> int | None:
        """No token is shorter than a byte. After each hosted use, the whole prompt is read again."""
        if not self.tiers:
            return None
        prompt, uses = request_bytes + FRAMING_TOKENS, self.max_hosted_uses
        growth = (self.hosted_result_tokens or window_tokens) + output_tokens
        rereads = (min(prompt + done * growth, max(prompt, window_tokens)) for done in range(1, uses + 1))
        input_tokens = prompt + sum(rereads)
        token_picos = max(
            input_tokens * max(tier.input, tier.cache_write, tier.cached)
            + (uses + 1) * output_tokens * max(tier.output, tier.image_output)
            for tier in self._tiers_up_to(input_tokens)
        )
        return self._total_micros(token_picos, uses)

    def _tiers_up_to(self, input_tokens: int) -> list[Tier]:
        return [self.tiers[0], *(tier for tier in self.tiers[1:] if input_tokens > tier.above_tokens)]

    def _total_micros(self, token_picos: int, hosted_uses: int) -> int | None:
        if hosted_uses and self.hosted_use_picos is None:
            return None
        return _micros(token_picos + self.request_picos + hosted_uses * (self.hosted_use_picos or 0))


def prices_for(
    settings: ModelSettings, listed: Mapping[str, Any], *, marks_cache: bool, lifetime: CacheLifetime = "5m"
) -> Prices:
    """The settings' prices, else those of `listed`, the model's entry in litellm's list."""
    premium = _CACHE_WRITE_PREMIUM[settings.cache_lifetime or lifetime] if marks_cache else 1.0
    if settings.usd_per_million:
        tiers, request_usd = [_configured_tier(settings.usd_per_million, premium)], 0
    else:
        tiers, request_usd = _listed_tiers(settings, listed, premium), listed.get("input_cost_per_request", 0)
    hosted = [*settings.hosted_tools]
    if "web_search_options" in settings.params:
        hosted.append({"type": "web_search"})
    use_usd = settings.usd_per_hosted_use
    if use_usd is None and all("search" in str(tool).lower() for tool in hosted):
        use_usd = max(listed.get("search_context_cost_per_query", {}).values(), default=None)
    return Prices(
        tiers=tuple(tiers),
        request_picos=_picos(request_usd),
        hosted_use_picos=None if use_usd is None else _picos(use_usd),
        max_hosted_uses=sum(int(tool.get("max_uses", UNCAPPED_HOSTED_USES)) for tool in hosted),
        hosted_result_tokens=settings.hosted_result_tokens,
        heeds_stated_cost=bool(hosted) or not settings.usd_per_million,
    )


def _micros(picos: int) -> int:
    return -(-picos // PICOS_PER_MICRO)


def _picos(usd: float) -> int:
    return round(usd * PICOS_PER_USD)


def _configured_tier(usd: TokenPrices, write_premium: float) -> Tier:
    cached = usd.input if usd.cached is None else usd.cached
    cache_write = usd.input * write_premium if usd.cache_write is None else usd.cache_write
    return Tier(
        0, *(_picos(price / 1e6) for price in (usd.input, usd.output, cached, cache_write, usd.output))
    )


def _listed_tiers(settings: ModelSettings, listed: Mapping[str, Any], write_premium: float) -> list[Tier]:
    if ranges := listed.get("tiered_pricing"):
        rows = [(int(row["range"][0]), "", row) for row in ranges if "range" in row]
    else:
        long_prompts = filter(None, map(_LONG_PROMPT_PRICE.fullmatch, listed))
        rows = [(0, "", listed), *((int(match[2]) * 1000, match[1], listed) for match in long_prompts)]
    if not all("input_cost_per_token" in row and "output_cost_per_token" in row for _, _, row in rows):
        return []
    tiers = [_listed_tier(settings, *row, write_premium) for row in rows]
    return sorted(tiers, key=lambda tier: tier.above_tokens)


def _listed_tier(
    settings: ModelSettings, above_tokens: int, length: str, row: Mapping[str, Any], write_premium: float
) -> Tier:
    """litellm names a price by what is sold, then the prompt's length, then the service tier."""
    service = f"_{settings.params.get('service_tier')}"

    def price(name: str, default: float) -> float:
        known = (row.get(name + suffix) for suffix in (length + service, length, service, ""))
        return next((usd for usd in known if usd is not None), default)

    prompt = price("input_cost_per_token", 0)
    output = max(price("output_cost_per_token", 0), price("output_cost_per_reasoning_token", 0))
    lifetime = "_above_1hr" if write_premium == _CACHE_WRITE_PREMIUM["1h"] else ""
    cache_write = price(f"cache_creation_input_token_cost{lifetime}", 0) or prompt * write_premium
    cached = price("cache_read_input_token_cost", prompt)
    uplifts = row.get("provider_specific_entry", {})
    factor = uplifts.get(settings.params.get("speed"), 1) * uplifts.get(
        settings.params.get("inference_geo"), 1
    )
    usd = (prompt, output, cached, cache_write, price("output_cost_per_image_token", output))
    return Tier(above_tokens, *(_picos(each * factor) for each in usd))
