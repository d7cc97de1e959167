import itertools
import multiprocessing
import signal

import wakelog
from tests.faults import victim
from tests.support.scripts import logged


def lines(path):
    return path.read_text().split() if path.exists() else []


async def test_a_kill_at_any_commit_boundary_repeats_no_effect_and_loses_no_input(tmp_path):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["wakelog.wiring", "tests.faults.victim"])
    endings = set()
    for boundary in itertools.count():
        (folder := tmp_path / str(boundary)).mkdir()
        process = processes.Process(target=victim.main, args=(folder, boundary))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        async with wakelog.open(folder / "data", agents=[victim.agent(folder)]) as kernel:
            await kernel.idle()
            received = [event.data["id"] for event in await logged(kernel, "message.received")]
            assert set(lines(folder / "acknowledged")) <= set(received)
            for summary in await kernel.sessions():
                if summary.kind == "agent":
                    assert summary.status == "done" or (summary.waits_for and summary.unknown), summary
                    endings.add(summary.status)
            assert (await kernel.verify()).ok
            assert all(replay.identical for replay in await kernel.replay())
        effects = lines(folder / "effects")
        assert len(effects) == len(set(effects))
    assert boundary > 16
    assert endings == {"done", "waiting"}
