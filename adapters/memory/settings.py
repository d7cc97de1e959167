"""The `[memory]` table."""

from wakelog.adapters.config import Table


class MemorySettings(Table):
    embedder: str | None = None
    """`local`, `local:MODEL`, the name of a `[models]` table, or a litellm name."""
    model: str | None = None
    """For capture and summaries. Without it, each agent's own."""
    capture: bool = True
    weekly_summary: bool = True
