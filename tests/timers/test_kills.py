"""A real server is killed while a timer and a folder keep it busy."""

import time

CONFIG = """
plugins = "app:install"
[agents.lead]
model = "main"
[timers.tick]
every = "1s"
check = "app:check"
[folders.drop]
path = "inbox"
settle_s = 0.05
"""
APP = """
from wakelog.testing import FunctionModel
def install(host): host.models["main"] = FunctionModel(lambda request: "done")
def check(): return "The disk is full."
"""


def test_kills_repeat_no_occurrence_finding_or_file(cli):
    def events(type):
        return [
            e["data"] for e in http.get("/v1/events", params={"type": type, "limit": 1000}).json()["items"]
        ]

    def wait_for(type, count):
        deadline = time.monotonic() + 60
        while len(events(type)) < count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    cli.write("wakelog.toml", CONFIG)
    cli.write("app.py", APP)
    (cli.folder / "inbox").mkdir()
    for number in range(60):
        cli.write(f"inbox/{number}.txt", "text")
    for type in ("file.received", "timer.concluded"):
        with cli.serve() as http:
            wait_for(type, 1)
            http.process.kill()
    with cli.serve() as http:
        wait_for("file.seen", 60)
        wait_for("timer.concluded", 2)
        assert sorted(file["name"] for file in events("file.received")) == sorted(
            f"{n}.txt" for n in range(60)
        )
        due = [fired["due"] for fired in events("timer.fired")]
        assert len(set(due)) == len(due)
        assert [n["text"] for n in events("notice.raised") if n["topic"] == "timer"] == ["The disk is full."]
