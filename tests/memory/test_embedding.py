"""A paid embedder against a loopback server: reserved, logged, and never in a session's way."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.scripts import lead, logged, playing, text_of
from wakelog.kernel.errors import ConfigError
from wakelog.kernel.model_calls import ModelUnavailable


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            httpd.texts += texts
            vectors = [[1.0, 0.0] if "dog" in text or "puppy" in text else [0.0, 1.0] for text in texts]
            data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            usage = {"prompt_tokens": 7, "total_tokens": 7}
            self.wfile.write(json.dumps({"data": data, "model": "small", "usage": usage}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        model = {"model": "openai/small", "api_base": f"http://127.0.0.1:{httpd.server_port}/v1"}
        httpd.texts = []
        httpd.config = {
            "memory": {"embedder": "small", "capture": False},
            "models": {"small": model | {"usd_per_million": {"input": 2, "output": 0}}},
        }
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield httpd
        httpd.shutdown()


async def test_each_paid_request_is_reserved_and_charged_and_a_note_is_embedded_once(open_kernel, server):
    async with open_kernel(config=server.config) as kernel:
        note = await kernel.memory.add("We have a puppy.")
        await kernel.memory.add("The van is blue.")
        assert (await kernel.memory.search("dog"))[0].text == "We have a puppy."
        await kernel.memory.edit(note.key, text="We have a grown puppy.")
    async with open_kernel(config=server.config) as kernel:
        assert (await kernel.memory.search("dog"))[0].text == "We have a grown puppy."
        assert server.texts == [
            "We have a puppy.",
            "The van is blue.",
            "dog",
            "We have a grown puppy.",
            "dog",
        ]
        requests = await logged(kernel, "model.requested")
        assert note.position in requests[0].data["sources"]
        assert all(request.data["reserved_micros"] >= 14 for request in requests)
        costs = [event.data["cost_micros"] for event in await logged(kernel, "model.responded")]
        assert costs == [14] * len(requests) and len(requests) in (4, 5)  # The first two may share one.


async def test_without_budget_nothing_is_sent_and_a_session_searches_by_words(open_kernel, server):
    model = playing()
    config = server.config | {"budget": {"daily_usd": 0.000001}}
    async with open_kernel(lead(model, "memory"), config=config) as kernel:
        await kernel.run("lead", "The roofer quoted 4,200.")
        await kernel.run("lead", "What did the roofer quote?")
        assert "4,200" in text_of(model.requests[-1])
        with pytest.raises(ModelUnavailable):
            await kernel.memory.search("roofer")
        assert server.texts == []


async def test_a_misspelt_embedder_is_refused_at_the_start(open_kernel):
    with pytest.raises(ConfigError, match="Did you mean 'local'"):
        async with open_kernel(config={"memory": {"embedder": "lokal"}}):
            pass
