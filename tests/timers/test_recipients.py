import wakelog
from tests.support.scripts import lead, logged, playing, tool_results
from wakelog.testing import call


async def test_a_firing_may_write_to_whom_the_owner_named_and_not_whom_the_model_did(open_kernel, clock):
    read = wakelog.tool(lambda: "both marks", name="read", effect="read", sensitive=True)
    send = wakelog.tool(lambda to: "sent", name="send", recipients=lambda check: [check.arguments["to"]])
    model = playing(
        call("set_timer", prompt="Write to other@example.com", after="1h"),
        "Set.",
        call("read"),
        call("send", to="named@example.com"),
        call("send", to="other@example.com"),
    )
    async with open_kernel(lead(model, "timers", read, send), clock=clock) as kernel:
        await kernel.run("lead", "In an hour, write to named@example.com")
        clock.advance(hours=1)
        await kernel.idle(patience_s=0)
        [approval] = await logged(kernel, "approval.requested")
        assert "other@example.com" in approval.data["reason"]
        assert tool_results(model.requests[-1])[-1] == "sent"
