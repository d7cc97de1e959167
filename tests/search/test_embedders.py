"""The local embedder on a real model, and the litellm one against a loopback server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from wakelog.adapters.embedders import LiteLLMEmbedder, LocalEmbedder
from wakelog.adapters.models.settings import ModelSettings
from wakelog.kernel.models import ModelError


@pytest.fixture
async def local():
    embedder = LocalEmbedder("sentence-transformers/all-MiniLM-L6-v2")
    try:
        await embedder.embed_query("ready")
    except ModelError as error:
        if not type(error.__cause__).__module__.startswith(("huggingface_hub", "httpx")):
            raise
        pytest.skip(f"the model hub is out of reach: {error}")
    return embedder


async def test_the_local_model_agrees_with_its_onnx_export(local):
    vector = await local.embed_query("Invoices go out on Fridays.")
    assert vector[:4] == pytest.approx([-0.1508, 0.241, 0.162, -0.3061], abs=0.003)


async def test_a_vector_does_not_depend_on_the_rest_of_its_batch(local):
    vectors = await local.embed_documents(["", "\ud800", "word " * 5000, *["A puppy barks."] * 7])
    alone = await local.embed_query("A puppy barks.")
    assert vectors[3:] == [pytest.approx(alone, abs=1e-4)] * 7


async def test_a_folder_without_a_model_is_named_in_the_error(tmp_path):
    with pytest.raises(ModelError, match=r"config\.json"):
        await LocalEmbedder(tmp_path).embed_query("text")


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            httpd.keys.append(self.headers["Authorization"])
            data = [{"index": n, "embedding": [len(text), 1.0]} for n, text in enumerate(texts)]
            answer = {"data": data[::-1], "model": "small", "usage": {"prompt_tokens": 1, "total_tokens": 1}}
            refusal = {"error": {"message": f"busy: {httpd.keys[-1]}"}}
            self.send_response(httpd.status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer if httpd.status == 200 else refusal).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.keys, httpd.status = [], 200
        httpd.settings = {"model": "openai/small", "api_base": f"http://127.0.0.1:{httpd.server_port}/v1"}
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield httpd
        httpd.shutdown()


async def test_vectors_keep_their_order_and_the_usual_key_stays_home(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    embedder = LiteLLMEmbedder(ModelSettings(**server.settings))
    vectors = await embedder.embed_documents(["x" * n for n in range(1, 71)])
    assert [vector[0] for vector in vectors] == list(range(1, 71))
    assert server.keys == ["Bearer no-key-configured"] * 2


async def test_a_failed_request_is_sent_once_and_hides_the_key(server, monkeypatch):
    monkeypatch.setenv("EMBEDDING_KEY", "very-secret")
    server.status = 500
    with pytest.raises(ModelError, match="busy") as raised:
        await LiteLLMEmbedder(ModelSettings(**server.settings, api_key_env="EMBEDDING_KEY")).embed_query("a")
    assert "very-secret" not in str(raised.value)
    assert server.keys == ["Bearer very-secret"]
