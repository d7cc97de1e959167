from tests.faults.soak import Soak

NOTHING_WRONG = {"lost": 0, "taken twice": 0, "repeated": 0, "stuck": 0}


async def test_random_kills_under_load_lose_no_input_and_repeat_no_effect(tmp_path):
    with Soak(tmp_path).running() as soak:
        soak.kill_at_random(10)
        counts = await soak.audit()
    assert counts.items() >= NOTHING_WRONG.items()
    assert counts["effects"] > counts["acknowledged"] > 10


async def test_three_workers_survive_kills_a_freeze_and_a_database_restart(tmp_path, postgres, postgres_url):
    with Soak(tmp_path, postgres_url, workers=3).running() as soak:
        soak.kill_at_random(5)
        soak.freeze(0)
        postgres.control("restart", "-m", "immediate")
        soak.await_progress(30)
        assert all(worker.is_alive() for worker in soak.workers)
        counts = await soak.audit()
    assert counts.items() >= NOTHING_WRONG.items()
