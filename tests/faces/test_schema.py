"""Generated requests against the real server: none may make it fail, or get in without the token."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = 10


def test_schemathesis_finds_no_server_error_and_no_open_route(cli, provider):
    tools = 'tools = ["memory", "files", "timers"]\n'
    cli.write("wakelog.toml", provider.toml("main") + f'\n[agents.lead]\nmodel = "main"\n{tools}')
    with cli.serve() as http:
        http.post("/v1/runs", json={"agent": "lead", "text": "Hello", "session": "0"}).raise_for_status()
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *(
                "run",
                f"{http.base_url}/openapi.json",
                "--header",
                f"Authorization: {http.headers['authorization']}",
            ),
            *("--checks", "not_a_server_error,ignored_auth,response_schema_conformance"),
            *("--phases", "fuzzing", "--max-examples", str(EXAMPLES), "--seed", "1", "--no-shrink"),
            # Streams and `result` may never end, `backups` writes anywhere, and it cannot generate mail.
            *("--exclude-path-regex", "/(stream|text|result|backups|mail)$"),
        ]
        done = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-20_000:]
        assert http.get("/v1/verify").json()["ok"]
