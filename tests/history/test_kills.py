"""SIGKILL at every write of a file change, a rollback and an erasure. The next start finishes each."""

import multiprocessing
import shutil
import signal
from itertools import count

from tests.history import victim
from tests.support.history_fixtures import SECRET, assert_gone, files_in, holding, orders, write
from tests.support.scripts import logged


async def restarts(tmp_path, deed, message="hello"):
    """After each kill: the folder, the restarted kernel, and the rows that held the secret."""
    ((start := tmp_path / "start") / "files").mkdir(parents=True)
    (start / "files" / "old").write_text("owner's")
    async with victim.opened(start) as kernel:
        await kernel.run("lead", message, session="s")
        rows = holding(kernel)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["wakelog.wiring", "tests.history.victim"])
    for boundary in count():
        folder = shutil.copytree(start, tmp_path / str(boundary))
        (process := processes.Process(target=victim.main, args=(folder, deed, boundary))).start()
        process.join()
        if process.exitcode == 0:
            assert boundary > 5
            return
        assert process.exitcode == -signal.SIGKILL
        async with victim.opened(folder) as kernel:
            await kernel.idle()
            if boundary:  # Before the first write, nothing had been asked.
                yield folder, kernel, rows
            assert (await kernel.verify()).ok and not await logged(kernel, "fault.recorded")


async def test_a_killed_edit_is_made_exactly_once(tmp_path):
    async for folder, kernel, _ in restarts(tmp_path, "edit"):
        assert files_in(folder / "files") == {"old": "owner'ss"}
        await kernel.rollback(1)
        assert files_in(folder / "files") == {"old": "owner's"}


async def test_what_a_killed_process_changed_can_be_rolled_back(tmp_path):
    async for folder, kernel, _ in restarts(tmp_path, "shell"):
        await kernel.rollback(1)
        assert files_in(folder / "files") == {"old": "owner's"}


async def test_a_killed_rollback_is_finished_and_undoes_at_most_once(tmp_path):
    message = orders(write("old", "bad"), write("new", "bad"), ("insert", {"row": "r"}))
    async for folder, kernel, _ in restarts(tmp_path, "rollback", message):
        assert files_in(folder / "files") == {"old": "owner's"}
        undone = (folder / "undone").read_text() if (folder / "undone").exists() else ""
        assert undone == "r" or (not undone and await logged(kernel, "tool.unknown"))


async def test_a_killed_erasure_is_finished(tmp_path):
    message = orders(write("old", SECRET * 100), write("new", SECRET))
    async for folder, kernel, rows in restarts(tmp_path, "erase", message):
        assert_gone(kernel, rows)
        assert files_in(folder / "files") == {"old": "owner's"}
