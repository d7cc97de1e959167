"""Measures what the adapter adds to a bare streamed litellm call: python -m tests.models.overhead

The two take turns against the strict provider. Time is the calling thread's CPU time, which leaves out
the provider's work, and the figure is the median difference within a pair of calls.
"""

import asyncio
import statistics
import time

from tests.models.conversation import FETCH, calling, result, system, user
from tests.support.provider import Answer, Provider
from wakelog.adapters.models.library import load_litellm
from wakelog.adapters.models.litellm_model import LiteLLMModel
from wakelog.adapters.models.settings import ModelSettings
from wakelog.kernel.models import ModelRequest

PAIRS = 60


async def cpu_ms(call):
    start = time.thread_time()
    await call()
    await asyncio.sleep(0.005)  # Lets litellm's logging tasks finish within their own call's time.
    return (time.thread_time() - start) * 1000


async def measure(settings, length):
    model, messages = LiteLLMModel(settings), [system("Help."), user("Fetch.")]
    for step in range(length // 2 - 1):
        messages += [calling(f"c{step:08}", arguments='{"key": "a"}'), result(f"c{step:08}", "found " * 20)]

    async def ours():
        model.worst_case_micros(100_000)
        await model.complete(ModelRequest(messages, [FETCH]), lambda text: None)

    async def bare():
        route = {
            "model": settings.model,
            "api_base": settings.api_base,
            "api_key": "none",
            "max_tokens": 1024,
        }
        stream = await load_litellm().acompletion(
            **route, messages=messages, tools=[FETCH], stream=True, stream_options={"include_usage": True}
        )
        return [chunk async for chunk in stream]

    await ours(), await bare()
    pairs = [{call: await cpu_ms(call) for call in (ours, bare)[:: (-1) ** turn]} for turn in range(PAIRS)]
    added_ms = statistics.median(pair[ours] - pair[bare] for pair in pairs)
    return statistics.median(pair[bare] for pair in pairs), added_ms


async def main():
    with Provider(lambda request: Answer(calls=[("fetch", {"key": "a"})])) as provider:
        for dialect in ("openai", "anthropic"):
            for length in (20, 200, 1000):
                bare_ms, added_ms = await measure(ModelSettings(**provider.settings(dialect)), length)
                print(f"{dialect:9} {length:5} messages: bare {bare_ms:6.2f} ms, added {added_ms:+.2f} ms")
                provider.requests.clear()


if __name__ == "__main__":
    asyncio.run(main())
