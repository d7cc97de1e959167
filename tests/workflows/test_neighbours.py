"""A workflow is listed among the agents, but nothing may take it for one that has a model."""

from tests.support.scripts import logged
from wakelog import workflow


async def test_memory_and_doctor_ask_no_model_of_a_workflow(open_kernel):
    @workflow(tools=["memory"])
    async def keep(flow, text: str):
        await flow.call("remember", text=text, tier="warm")
        return await flow.call("recall", query="invoices")

    async with open_kernel(keep) as kernel:
        result = await kernel.run("keep", "From now on, all of our invoices go out on Fridays, before noon.")
        await kernel.idle()
        assert "Fridays" in result.text
        assert [finding for finding in await kernel.doctor() if finding.check.startswith("model")] == []
        assert not await logged(kernel, "model")
