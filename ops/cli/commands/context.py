"""`context`: what the model sees, or with `--cache` what each request made of the provider's cache."""

from typing import Any

import click

from wakelog.ops.cli.app import command
from wakelog.ops.cli.connection import connect, entries
from wakelog.ops.cli.generated import checked
from wakelog.ops.cli.output import Output, dollars
from wakelog.projections.caching import CacheUse


@command("context")
@click.argument("session")
@click.option("--at", type=int, metavar="N", help="The exact last request made by this position.")
@click.option(
    "--cache", is_flag=True, help="For each request: reusable share, cached tokens, savings, resets."
)
async def context(out: Output, cache: bool, **options: Any) -> None:
    """Show what the model sees, or how well a session used the cache."""
    entry = entries()["cache" if cache else "context"]
    arguments = checked(entry, options)
    async with connect(out, "read") as call:
        result = await call(entry.name, **arguments)
    if out.json or not cache or not result:
        out.show(result)
    else:
        out.show([_row(use) for use in result])
        out.say(_totals(result))


def _row(use: CacheUse) -> dict[str, Any]:
    return {
        "position": use.position,
        "at": f"{use.at.astimezone():%b %d %H:%M:%S}",
        "bytes": use.prompt_bytes,
        "reusable": f"{use.reusable:.0%}",
        "tokens": use.input_tokens or None,
        "cached": use.cached_tokens if use.input_tokens else None,
        "written": use.cache_write_tokens if use.input_tokens else None,
        "saved": _money(use.saved_micros),
        "reset": f"(on the side: {use.purpose})" if use.purpose else use.reset,
    }


def _totals(uses: list[CacheUse]) -> str:
    def total(name: str) -> int:
        return sum(getattr(use, name) for use in uses)

    reported = "The provider reported no tokens."
    if tokens := total("input_tokens"):
        cached, saved = total("cached_tokens") / tokens, _money(total("saved_micros"))
        reported = f"Cached: {cached:.0%} of {tokens:,} tokens. Saved: {saved}."
    reusable = total("reusable_bytes") / max(total("prompt_bytes"), 1)
    resets = sum(bool(use.reset) for use in uses)
    return f"Requests: {len(uses):,}. Resets: {resets:,}. Reusable: {reusable:.0%} of all bytes. {reported}"


def _money(micros: int) -> str:
    return f"-{dollars(-micros)}" if micros < 0 else dollars(micros)
