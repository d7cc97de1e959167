"""The demo, run as a newcomer runs it, and with parts of its world broken."""

import json
import signal
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from wakelog.ops.cli.app import cli as wakelog_command
from wakelog.ops.cli.commands.demo import demo
from wakelog.ops.demo.play import MailServer
from wakelog.ops.demo.story import CHAPTERS

NOT_NEEDED = ("litellm", "playwright", "numpy", "psycopg", "tokenizers", "opentelemetry", "pytest")


@pytest.fixture
def scratch(cli, tmp_path_factory):
    cli.env["TMPDIR"] = str(folder := tmp_path_factory.mktemp("scratch"))
    return folder


def test_it_needs_no_extra_and_leaves_a_real_project_alone(cli, scratch, tmp_path_factory):
    absent = tmp_path_factory.mktemp("absent")
    for name in NOT_NEEDED:
        (absent / f"{name}.py").write_text("raise ImportError('not installed')")
    cli.env |= {"PYTHONPATH": str(absent), "WAKELOG_STORE": f"postgresql:///real?host={absent}"}
    cli.write("wakelog.toml", "this is not TOML")

    shown = cli("demo")

    assert [line[2:] for line in shown.stdout.splitlines() if line.startswith("✓")] == list(CHAPTERS)
    assert "The model is scripted" in shown.stdout.splitlines()[0]
    assert shown.stderr == ""
    assert [path.name for path in cli.folder.iterdir()] == ["wakelog.toml"]
    assert list(scratch.iterdir()) == []


def test_the_inspector_and_the_kept_folder_hold_what_was_told(cli, scratch):
    with cli.start("demo", "--json", "--keep", "--inspect") as process:
        try:
            label, *chapters, kept, pairing = (
                json.loads(process.stdout.readline()) for _ in range(len(CHAPTERS) + 3)
            )
            with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
                page = browser.get(pairing["link"]).raise_for_status()
                sessions = browser.get(page.url.join("/v1/sessions")).raise_for_status().json()["items"]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()

    assert label == {"model": "scripted"} and Path(kept["folder"]).parent == scratch
    assert {"lead", "warehouse"} <= {session["agent"] for session in sessions}
    events = {event["position"]: event for event in cli.json("-C", kept["folder"], "log")}
    quotes = [line for chapter in chapters for line in chapter["lines"] if '"' in line["text"]]
    assert len(quotes) > 10
    for line in quotes:
        assert line["text"].split('"')[1] in json.dumps(events[line["position"]]["data"]), line


def failures(monkeypatch, handle_data):
    monkeypatch.setattr(MailServer, "handle_DATA", handle_data)
    ran = CliRunner().invoke(wakelog_command, [demo.name])
    assert ran.exit_code == 1, ran.output
    return [
        line.partition("This did not happen. ")[2] for line in ran.output.splitlines() if "did not" in line
    ]


def test_a_worker_that_survives_is_not_reported_as_killed(monkeypatch):
    async def never_kills(self, server, session, envelope):
        self.accepted.append(envelope)
        return "250 OK"

    assert failures(monkeypatch, never_kills) == ["The worker was not killed. Its exit code was 0."]


def test_a_second_copy_at_the_mail_server_fails_the_demo(monkeypatch):
    handle = MailServer.handle_DATA

    async def gets_two(self, server, session, envelope):
        self.accepted.append(envelope)
        return await handle(self, server, session, envelope)

    assert failures(monkeypatch, gets_two) == [
        "The mail server has 2 replies to customer@example.com.",
        "The mail server has 2 replies to buyer@example.com.",
    ]
