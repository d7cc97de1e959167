"""Checks that hold in every test: requests are legal, and the log verifies and replays."""

from contextlib import asynccontextmanager

import pytest

import wakelog
from tests.support.provider import Refusal, check_request
from wakelog.testing import FakeClock, FunctionModel


@pytest.fixture(autouse=True)
def strict_requests(monkeypatch):
    """Scripted models are held to the same rules as the strict provider."""
    refusals, complete = [], FunctionModel.complete

    async def checked(self, request, on_text):
        try:
            check_request(request.messages, request.tools)
        except Refusal as refusal:
            refusals.append(refusal)
        return await complete(self, request, on_text)

    monkeypatch.setattr(FunctionModel, "complete", checked)
    yield
    assert not refusals, f"a provider would have refused: {refusals[0]}"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def open_kernel(tmp_path, monkeypatch, request):
    """`async with open_kernel(*agents, **options)`, in an empty working folder. Open it again to restart.

    On the way out the log must verify, every session must replay, and nothing may have faulted.
    """
    monkeypatch.chdir(tmp_path)
    if request.config.getoption("store") == "postgres":
        request.getfixturevalue("on_postgres")

    @asynccontextmanager
    async def opened(*agents, faults=0, **options):
        async with wakelog.open(tmp_path / ".wakelog", agents=agents, **options) as kernel:
            yield kernel
            found = await kernel.events(type="fault.recorded")
            assert len(found) == faults, [fault.data["traceback"] for fault in found]
            assert not kernel.host.views.broken
            assert (await kernel.verify()).problem == ""
            assert [replay for replay in await kernel.replay() if not replay.identical] == []

    return opened
