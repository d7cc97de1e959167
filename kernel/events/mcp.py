"""Events about MCP servers."""

from wakelog.kernel.events.base import Event, Json


class McpListed(Event):
    """A server's tools were first seen, or have changed. The listing is the first of `blobs`."""

    type = "mcp.listed"
    server: str
    target: str
    """The keyed command or address that answered."""
    pinned: dict[str, Json]
    """For each tool that it ever had, the strictest that it has been taken to be."""
