"""A real process is killed in the middle of a check, and again just as the lead reads the result."""

import signal

CONFIG = """
plugins = "app:install"
[agents.lead]
model = "boss"
tools = ["team"]
[agents.worker]
model = "hand"
[team]
reviewer = "judge"
"""
APP = """
import os, signal
from pathlib import Path
from wakelog.testing import FunctionModel, call

def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)

def boss(request):
    shown = str(request.messages).count("has ended its task")
    if shown:
        die_once("reading")
        return f"Shown {shown} time."
    if any(message["role"] == "tool" for message in request.messages):
        return "I have delegated."
    return call("delegate", agent="worker", task="Count.", acceptance="A number.")

def install(host):
    scripts = {"boss": boss, "hand": lambda request: "42", "judge": lambda r: die_once("checking") or "PASS"}
    host.models.update({name: FunctionModel(script) for name, script in scripts.items()})
"""


def test_a_result_is_checked_and_shown_once_across_kills(cli):
    cli.write("wakelog.toml", CONFIG)
    cli.write("app.py", APP)
    cli("run", "How much stock?", code=-signal.SIGKILL)
    cli("resume", code=-signal.SIGKILL)
    cli("resume")
    (item,) = cli.json("pending")
    assert item["state"] == "verified"
    assert cli("collect", item["id"]).stdout == "Shown 1 time.\n"
    assert cli("run", "And again?").stdout.endswith("Shown 1 time.\n")
    assert "Nothing to show" in cli("pending").stderr
