"""A whole step through litellm (two commits, gates and a tool) against the bare litellm call.

Both talk to the same canned provider on loopback, in turn, with the same growing history.
"""

import multiprocessing
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import orjson

import wakelog
from wakelog.adapters.models.library import load_litellm

STEPS = 40
RESULT = "0123456789 " * 93


class _Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = orjson.loads(self.rfile.read(int(self.headers["content-length"])))
        function = {"name": "fetch", "arguments": f'{{"key": "{len(request["messages"])}"}}'}
        call = {"index": 0, "id": "call", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
        usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
        reply = {"id": "reply", "created": 0, "model": "canned", "usage": usage}
        end = {"index": 0, "finish_reason": "tool_calls"}
        body = orjson.dumps(reply | {"object": "chat.completion", "choices": [end | {"message": message}]})
        if request.get("stream"):
            reply["object"] = "chat.completion.chunk"
            choices: list[Any] = [[{"index": 0, "delta": message}], [end | {"delta": {}}], []]
            chunks = [reply | {"choices": each, "usage": None if each else usage} for each in choices]
            body = b"".join(b"data: %b\n\n" % data for data in (*map(orjson.dumps, chunks), b"[DONE]"))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.get("stream") else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None: ...


@wakelog.tool
def fetch(key: str) -> str:
    """Fetch a document."""
    return RESULT


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as server:
        provider = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        provider.start()
        try:
            route = {"model": "openai/canned", "api_base": f"http://127.0.0.1:{server.server_port}/v1"}
            return await _in_turn(folder, route, rounds=max(round(15 * scale), 2))
        finally:
            provider.kill()


async def _in_turn(folder: Path, route: dict[str, str], rounds: int) -> dict[str, float]:
    settings = route | {"usd_per_million": {"input": 1, "output": 1}, "context_tokens": 200_000}
    config = {"models": {"main": settings}, "budget": {"daily_usd": 100}}
    agent = wakelog.Agent("bench", "main", tools=[fetch], max_steps=STEPS)
    times: dict[str, list[float]] = {"step": [], "streamed": [], "whole": []}
    async with wakelog.open(folder, agents=[agent], config=config) as kernel:
        for _ in range(rounds + 1):
            began = time.perf_counter()
            result = await kernel.run("bench", "Go.")
            await kernel.idle()
            times["step"].append(time.perf_counter() - began)
            request = await kernel.context(result.session)
            assert len(request.messages) == 3 + 2 * STEPS, result
            for name in ("streamed", "whole"):
                began = time.perf_counter()
                for step in range(STEPS):
                    await _bare_call(
                        route, request.messages[: 3 + 2 * step], request.tools, name == "streamed"
                    )
                times[name].append(time.perf_counter() - began)
    step_ms, streamed_ms, whole_ms = (median(each[1:]) * 1000 / STEPS for each in times.values())
    return {
        "a step through litellm, ms": step_ms,
        "the bare call, streamed as ours is, ms": streamed_ms,
        "the bare call, not streamed, ms": whole_ms,
    }


async def _bare_call(route: dict[str, str], messages: list[Any], tools: list[Any], stream: bool) -> None:
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply = await load_litellm().acompletion(
        **route, api_key="none", messages=messages, tools=tools, **options
    )
    if stream:
        async for _ in reply:
            pass
