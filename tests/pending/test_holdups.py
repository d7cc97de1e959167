"""Approvals, unknown effects, questions and slow tools are listed until they are dealt with."""

import wakelog
from tests.support.scripts import lead, logged, playing
from wakelog.testing import call


@wakelog.tool(risk="red")
def wipe(disk: str) -> str:
    return "wiped"


async def test_an_approval_is_listed_under_the_id_that_approve_takes(open_kernel):
    async with open_kernel(lead(playing(call("wipe", disk="a")), wipe)) as kernel:
        await kernel.run("lead", "Wipe it.")
        (item,) = await kernel.pending(kind="approval")
        assert "wipe" in item.title and f"wakelog approve {item.id}" in item.advice
        granted = await kernel.approve(item.id)
        await kernel.idle()
        assert not await kernel.pending(kind="approval")
        assert [each.state for each in await kernel.pending(kind="approval", status="closed")] == ["resolved"]
        assert list(await kernel.pending(kind="approval", at=granted.position - 1)) == [item]


async def test_an_ordinary_run_writes_nothing_to_the_registry(open_kernel):
    async with open_kernel(lead(playing())) as kernel:
        await kernel.run("lead", "Hello.")
        await kernel.submit("lead", "Hello.")
        await kernel.submit("lead", {"event": "ping"})
        await kernel.idle()
        assert not [*await logged(kernel, "pending"), *await logged(kernel, "wait")]
