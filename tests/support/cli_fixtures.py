"""The `wakelog` command as real processes, in a folder of their own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

COMMAND = [sys.executable, "-m", "wakelog.ops"]


class Project:
    """`cli("log")` gives the finished process, `cli.json(...)` its lines, `cli.serve()` a client."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY") and "WAKELOG" not in k}

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def __call__(self, *arguments, code=0, input=None):
        command = [*COMMAND, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, input=input, text=True, capture_output=True
        )
        assert code is None or done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, code=0):
        return [json.loads(line) for line in self(*arguments, "--json", code=code).stdout.splitlines()]

    def start(self, *arguments):
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, stdout=subprocess.PIPE)

    @contextmanager
    def serve(self):
        """Gives an HTTP client with the token. Its `process` is the server."""
        with self.start("serve", "--port", "0", "--json") as process:
            try:
                url = json.loads(process.stdout.readline())["url"]
                token = self.env.get("WAKELOG_TOKEN") or (self.folder / ".wakelog" / "token").read_text()
                headers = {"Authorization": f"Bearer {token}"}
                with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
                    http.process = process
                    yield http
                process.terminate()
                assert process.wait(60) in (0, -signal.SIGKILL)
            finally:
                process.kill()


@pytest.fixture
def cli(tmp_path):
    return Project(tmp_path)
