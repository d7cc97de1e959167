"""The commands, as real processes beside a running server."""

from tests.support.history_fixtures import SECRET, files_in

PLUGIN = """
from wakelog.testing import FunctionModel, call

def install(host):
    def script(request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return "done"
        return call("read_file", path="../.wakelog/log.db") if last["content"] == "peek" else call(
            "write_file", path="f", content=last["content"]
        )

    host.models["main"] = FunctionModel(script)
"""


def test_nothing_is_lost_to_commands_beside_a_server_that_is_then_killed(cli, tmp_path):
    cli.write("scripted.py", PLUGIN)
    cli.write("wakelog.toml", 'plugins = "scripted:install"\n[agents.lead]\nmodel = "main"\ntools = "files"')
    with cli.serve() as http:

        def run(text, session):
            http.post("/v1/runs", json={"agent": "lead", "text": text, "session": session}).raise_for_status()

        run("good", "s")
        assert http.post("/v1/snapshots", json={"name": "good"}).json()["name"] == "good"
        run("bad", "s")
        run("peek", "s")
        http.post("/v1/backups", json={"path": "inside.zip"}).raise_for_status()
        cli("backup", "outside.zip")
        assert "restore f" in cli("rollback", "good", input="n\n", code=1).stdout
        assert files_in(tmp_path / "workspace") == {"f": "bad"}
        assert "To take that back" in cli("rollback", "good", input="y\n").stderr
        assert files_in(tmp_path / "workspace") == {"f": "good"}
        run(SECRET, "t")
        assert cli.json("erase", "--session", "t", "--yes")[0]["position"]
        run("last words", "u")
        http.process.kill()
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / ".wakelog").iterdir())
    assert "last words" in cli("log", "u").stdout
    (empty := tmp_path / "empty").mkdir()
    cli("-C", empty, "restore", tmp_path / "outside.zip")
    assert files_in(empty / "workspace") == {"f": "bad"}
