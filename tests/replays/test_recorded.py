import json
import shutil
from collections import Counter

import pytest

import wakelog
from tests.replays.record import RECORDED, TRAJECTORIES, digest, shopkeeper
from tests.support.scripts import logged, playing
from wakelog.testing import assert_replays, trajectories


@pytest.mark.parametrize("file", trajectories(TRAJECTORIES), ids=lambda file: file.stem)
def test_a_recorded_trajectory_still_replays(file):
    assert_replays(file, agents=[shopkeeper(model := playing())])
    assert model.requests == []


async def test_the_helper_fails_with_what_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)refund.json differs.*-Be brief\.\n\+Be rude\."):
        assert_replays(TRAJECTORIES, agents=[shopkeeper(playing(), instructions="You run a shop.\nBe rude.")])
    lax = shopkeeper(playing())
    with pytest.raises(AssertionError, match="was blocked, now allowed"):
        assert_replays(TRAJECTORIES / "refund.json", agents=[wakelog.Agent(**vars(lax) | {"gates": ()})])
    assert list(tmp_path.iterdir()) == []


def test_the_helper_cannot_pass_by_checking_nothing(tmp_path):
    with pytest.raises(wakelog.NotFound):
        assert_replays(tmp_path, agents=[shopkeeper(playing())])
    with pytest.raises(wakelog.BadInput, match="no agent"):
        assert_replays(TRAJECTORIES)


@pytest.mark.sqlite
async def test_the_frozen_log_opens_verifies_rebuilds_its_requests_and_goes_on(open_kernel, tmp_path, clock):
    frozen = RECORDED / "format-1"
    expected = json.loads((frozen / "expected.json").read_text())
    (tmp_path / ".wakelog").mkdir()
    shutil.copy(frozen / "log.db", tmp_path / ".wakelog")
    async with open_kernel(mode="read") as kernel:
        events = await logged(kernel)
        assert (await kernel.verify(head=expected["head"])).head == expected["head"]
        assert Counter(event.type for event in events) == expected["types"]
        asked = [event for event in events if event.type == "model.requested"]
        rebuilt = [await kernel.context(event.session, at=event.position) for event in asked]
    sent = {request.session for request in rebuilt} & {session for session, _ in expected["requests"]}
    found = [[r.session, digest(r.messages, r.tools)] for r in rebuilt if r.session in sent]
    assert sorted(found) == sorted(expected["requests"])
    assert all(request.erased for request in rebuilt if request.session == "erased")
    # Some of the tools that wrote it are gone.
    async with open_kernel(shopkeeper(playing()), clock=clock) as kernel:
        [waiting] = await kernel.approvals()
        await kernel.approve(waiting.id)
        assert (await kernel.result("unfinished", after=waiting.id)).ok
        assert (await kernel.run("lead", "And now?", session="plan")).ok
