"""Code reaches only the workspace, keeps to its limits, and dies with us. Every program here is bounded."""

import select
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.scripts import lead, logged, playing, tool_results, until
from wakelog.testing import call

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def python(code):
    return call("run_python", code=code)


def shell(command):
    return call("run_shell", command=command)


@pytest.fixture
def run(open_kernel):
    async def results(*calls, **config):
        model = playing(*calls)
        async with open_kernel(lead(model, "code"), config=config) as kernel:
            assert (await kernel.run("lead", "Go.")).ok
        return tool_results(model.requests[-1])

    return results


def alive(marker):
    def has_marker(path):
        try:
            return marker.encode() in path.read_bytes()
        except OSError:
            return False

    return any(map(has_marker, Path("/proc").glob("[0-9]*/cmdline")))


async def test_code_works_in_the_workspace_and_says_how_it_ended(run):
    assert await run(
        shell("echo 'N = 21' > mine.py; echo gone > /tmp/x"),
        python("import mine, os, orjson\nprint(mine.N * 2, os.getcwd(), os.path.exists('/tmp/x'), 'é')"),
        shell("echo out; echo err >&2; printf '\\377'; cat; exit 3"),
    ) == ["(no output)", "42 /workspace False é\n", "Exit code 3.\nout\nerr\n\ufffd"]
    assert [path.name for path in Path("workspace").iterdir()] == ["mine.py"]


async def test_there_is_no_network(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (result,) = await run(python(f"import socket\nsocket.create_connection({server.getsockname()}, 2)"))
        assert "ConnectionRefusedError" in result and not select.select([server], [], [], 0)[0]


async def test_secrets_data_config_and_home_are_out_of_sight(run, tmp_path, monkeypatch):
    home, project = tmp_path / "home", tmp_path / "project"
    for folder in (home, project):
        folder.mkdir()
        (folder / ".env").write_text("private")
    (tmp_path / "shared.txt").write_text("for all")
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("NOT_CONFIGURED", "private")
    look = shell(f"find {tmp_path} -type f -printf '%f '")
    assert "No such file" in (await run(look))[0]
    environment, files, writing = await run(
        shell("env; cat /proc/[0-9]*/environ"),
        look,
        shell(f"touch /x {tmp_path}/x 2>&1 | grep -c Read-only"),
        # As when the project lies under /usr.
        sandbox={"readable": str(tmp_path)},
    )
    assert "private" not in environment and "HOME=/tmp" in environment
    assert files == "shared.txt " and writing == "2\n"


SPIN = "import time\nend = time.time() + 20\nwhile time.time() < end: pass"
HOLD = "python3 -c 'import time; x = b\"x\" * 40_000_000; time.sleep(10)' &"


@pytest.mark.parametrize(
    ("config", "program", "expected"),
    [
        ({"sandbox": {"timeout_s": 1}}, shell("echo begun; sleep 20"), "more than 1 s.\nbegun"),
        ({"sandbox": {"cpu_s": 1}}, python(SPIN), "more than 1 s of CPU"),
        ({"sandbox": {"memory_mb": 100}}, python("bytearray(200_000_000)"), "MemoryError"),
        ({"sandbox": {"memory_mb": 100}}, shell(f"{HOLD * 4} wait"), "more than 100 MB of memory"),
        ({"sandbox": {"output_kb": 1}}, shell("seq 100000"), "more than 1,024 bytes of output"),
        ({"sandbox": {"tmp_mb": 1}}, shell("head -c 2000000 /dev/zero > /tmp/x"), "No space left"),
        ({"workspace": {"max_file_mb": 1}}, shell("head -c 2000000 /dev/zero > x"), "at most 1,048,576"),
        ({"workspace": {"max_files": 3}}, shell("touch a b c d; sleep 10"), "the workspace is full"),
    ],
)
async def test_each_limit_holds_and_is_named(run, config, program, expected):
    assert expected in (await run(program, **config))[0]


async def test_too_many_processes_are_stopped_also_for_root(run):
    code = "from subprocess import Popen\nfor p in [Popen(['sleep', '10']) for _ in range(20)]: p.wait()"
    (result,) = await run(python(code), sandbox={"processes": 10})
    assert "more than 10 processes" in result or "BlockingIOError" in result


async def test_nothing_is_left_running_in_the_background(run):
    marker = uuid.uuid4().hex
    assert await run(shell(f"setsid sh -c 'sleep 20; : {marker}' & sleep 0.1; echo left")) == ["left\n"]
    assert not alive(marker)


async def test_it_dies_with_us_and_what_it_changed_is_logged_and_not_repeated(open_kernel):
    marker = uuid.uuid4().hex
    Path("main.py").write_text(f"""
import asyncio, wakelog
from wakelog.testing import FunctionModel, call
model = FunctionModel(lambda r: call("run_shell", command="echo x >> f; sh -c 'sleep 20; : {marker}'"))
async def main():
    async with wakelog.open(agents=[wakelog.Agent("lead", model, tools=["code"])]) as kernel:
        await kernel.run("lead", "Go.")
asyncio.run(main())
""")
    with subprocess.Popen([sys.executable, "main.py"]) as process:
        try:
            await until(lambda: alive(marker))
        finally:
            process.kill()
    await until(lambda: not alive(marker), timeout_s=5)
    async with open_kernel(lead(playing(), "code")) as kernel:
        await kernel.idle()
        assert len(await logged(kernel, "tool.unknown")) == len(await logged(kernel, "file.changed")) == 1
    assert Path("workspace/f").read_text() == "x\n"


async def test_reading_private_files_marks_the_result_and_what_is_written(open_kernel):
    Path("workspace").mkdir()
    Path("workspace/salaries").write_text("private")
    async with open_kernel(lead(playing(shell("mkdir public; cp salaries public/copy")), "code")) as kernel:
        await kernel.run("lead", "Go.", session="s")
        assert (await logged(kernel, "tool.finished"))[0].data["sensitive"]
        assert (await logged(kernel, "file.changed", "s"))[0].data["sensitive"]


async def test_its_changes_are_rolled_back(open_kernel):
    Path("workspace").mkdir()
    for name in "ab":
        Path("workspace", name).write_text(name)
    model = playing(shell("echo more >> a; rm b; mkdir d; echo c > d/c"))
    async with open_kernel(lead(model, "code")) as kernel:
        await kernel.snapshot("before")
        await kernel.run("lead", "Go.")
        await kernel.rollback("before")
        await kernel.idle()
    assert {path.name: path.read_text() for path in Path("workspace").iterdir()} == {"a": "a", "b": "b"}


@pytest.mark.parametrize("broken", [False, True])
async def test_with_no_sandbox_nothing_runs_and_the_cause_is_given(
    open_kernel, tmp_path, monkeypatch, broken
):
    if broken:
        Path("bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1")
        Path("bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    cause, model = "no user namespaces" if broken else "not installed", playing(shell("echo x > f"))
    async with open_kernel(lead(model, "code")) as kernel:
        await kernel.run("lead", "Go.")
        (finding,) = [
            f for check in kernel.host.checks if "sandbox" in check.__module__ for f in await check()
        ]
    assert cause in tool_results(model.requests[-1])[0] and cause in finding.detail and not finding.ok
    assert not Path("workspace").exists()
