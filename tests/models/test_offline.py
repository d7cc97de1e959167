"""In a fresh process, the adapter loads litellm late and connects only where it was told to."""

import os
import subprocess
import sys

import orjson

from tests.support.provider import Answer

PROGRAM = """
import asyncio, json, os, sys, threading
contacts, importers = set(), set()

def audit(event, arguments):
    if event == "import" and arguments[0] == "litellm":
        importers.add(threading.current_thread() is threading.main_thread())
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[:2] if "get" in event else arguments[1]
        contacts.add(str(tuple(address)[:2]))
        if address[0] != "127.0.0.1":
            raise OSError("not the configured server")

sys.addaudithook(audit)
from wakelog.adapters.models.litellm_model import LiteLLMModel
from wakelog.adapters.models.settings import ModelSettings
from wakelog.kernel.models import ModelRequest

models = [LiteLLMModel(ModelSettings(**table)) for table in json.loads(sys.argv[1])]
assert "litellm" not in sys.modules

async def main():
    for model in models:
        await model.complete(ModelRequest([{"role": "user", "content": "Hi"}]), len)
    await asyncio.sleep(0.2)

asyncio.run(main())
assert importers == {False}, "litellm was imported on the event loop"
assert "FROM_DOTENV" not in os.environ
print(json.dumps(sorted(contacts)))
"""


def test_importing_and_calling_contact_only_the_configured_server(provider, tmp_path):
    provider.play(Answer("ok", reasoning="Why not.", usage=False))  # Makes litellm want a tokenizer.
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    tables = [provider.settings(dialect) for dialect in ("openai", "responses", "anthropic", "gemini")]
    tables.append(provider.settings(model="hosted_vllm/meta-llama/llama-3-8b", usd_per_million=None))
    environment = {k: v for k, v in os.environ.items() if "LITELLM" not in k and "PROXY" not in k.upper()}
    command = [sys.executable, "-c", PROGRAM, orjson.dumps(tables)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert orjson.loads(done.stdout) == [str(("127.0.0.1", provider.port))]
    assert len(provider.requests) == len(tables)
