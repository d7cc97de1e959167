"""`mcp`: serve other assistants."""

from wakelog.ops.cli.app import command
from wakelog.ops.cli.connection import open_here
from wakelog.ops.cli.output import Output


@command("mcp")
async def mcp(out: Output) -> None:
    """Serve memory, pending results and the log to another assistant, read-only, over stdio."""
    from mcp.server.stdio import stdio_server

    from wakelog.adapters.mcp.serving import build_server

    async with open_here(out, "read") as kernel, stdio_server() as (reading, writing):
        server = build_server(kernel)
        await server.run(reading, writing, server.create_initialization_options())
