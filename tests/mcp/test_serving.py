"""`wakelog mcp` lets another assistant look, beside the process that holds the log, and change nothing."""

import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.support.scripts import lead, playing


@pytest.mark.sqlite
async def test_another_assistant_reads_the_live_log_and_cannot_write(open_kernel, tmp_path):
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "wakelog.ops", "-C", str(tmp_path), "mcp"]
    )
    async with open_kernel(lead(playing("the answer"))) as kernel, Client(command) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"events", "sessions", "context", "approvals"} <= names
        assert not names & {"run", "approve", "erase", "rollback", "backup", "doctor", "memory_add"}
        await kernel.run("lead", "Hello.", session="s")
        found = await client.call_tool("events", {"session": "s", "type": "run.finished"})
        assert json.loads(found.content[0].text)["items"][0]["data"]["text"] == "the answer"
        await kernel.memory.add("Invoices go out on Fridays.", tier="warm", key="invoices")
        assert "Fridays" in (await client.call_tool("memory_search", {"q": "invoices"})).content[0].text
        for name, arguments, problem in [
            ("events", {"session": "t"}, "no session 't'"),
            ("events", {"limit": 0}, "limit"),
            ("approve", {"id": 1}, "no tool 'approve'"),
        ]:
            refused = await client.call_tool(name, arguments)
            assert refused.is_error and problem in refused.content[0].text
