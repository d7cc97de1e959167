"""Scripted models and a clock that you move, for testing agents with everything else real."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from wakelog.kernel.models import ModelError, ModelRequest, Reply, ToolRequest, Usage
from wakelog.trajectories import assert_replays, trajectories

__all__ = [
    "FakeClock",
    "FunctionModel",
    "ModelError",
    "ModelRequest",
    "Reply",
    "Usage",
    "assert_replays",
    "call",
    "calls",
    "say",
    "trajectories",
]

Script = Callable[[ModelRequest], Reply | str | Awaitable[Reply | str]]


def say(text: str) -> Reply:
    return Reply(text)


def call(tool: str, /, **arguments: Any) -> Reply:
    return Reply(calls=[ToolRequest(tool, orjson.dumps(arguments).decode())])


def calls(*replies: Reply) -> Reply:
    """Several calls in one reply, which then run in parallel. A `say` among them adds its text."""
    return Reply("".join(r.text for r in replies), [each for reply in replies for each in reply.calls])


@dataclass(eq=False)
class FunctionModel:
    """A model that is a sync or async function of the request. It can raise ModelError to fail."""

    script: Script
    name: str = "scripted"
    context_tokens: int = 10**9
    max_output_tokens: int = 4096
    usd_per_call: float = 0
    params: Mapping[str, Any] = field(default_factory=dict)

    async def prepare(self) -> None: ...

    def worst_case_micros(self, request_bytes: int) -> int:
        return math.ceil(round(self.usd_per_call * 1e6, 3))

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        reply = self.script(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, str):
            reply = say(reply)
        if reply.text:
            on_text(reply.text)
        if reply.usage:
            return reply
        return Reply(
            reply.text,
            reply.calls,
            reply.extra,
            Usage(cost_micros=self.worst_case_micros(0)),
            reply.truncated,
        )


class FakeClock:
    """Pass it as `wakelog.open(clock=...)`. After `advance`, await `kernel.idle(patience_s=0)`."""

    def __init__(self, start: datetime = datetime(2027, 1, 4, 9, tzinfo=UTC)) -> None:
        self._now = round(start.timestamp() * 1000)
        self._calls: dict[object, tuple[int, Callable[[], None]]] = {}

    def now(self) -> int:
        return self._now

    def call_at(self, at: int, callback: Callable[[], None]) -> Callable[[], None]:
        if at <= self._now:
            return asyncio.get_running_loop().call_soon(callback).cancel
        self._calls[key := object()] = at, callback

        def cancel() -> None:
            self._calls.pop(key, None)

        return cancel

    def advance(self, **duration: float) -> None:
        """Takes what `timedelta` takes. A negative duration sets the clock back."""
        self._now += round(timedelta(**duration).total_seconds() * 1000)
        for key, (at, callback) in list(self._calls.items()):
            if at <= self._now and key in self._calls:
                del self._calls[key]
                callback()
