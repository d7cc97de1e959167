"""Long text is stored once, whole. The model gets its start, and a tool to read on (P11)."""

from wakelog.kernel.tools import Atomically, ToolContext, ToolError, ToolResult, tool
from wakelog.kernel.transaction import Transaction

PAGE_CHARS = 16_000


def excerpt(
    tx: Transaction, text: str, limit_chars: int = PAGE_CHARS, sources: tuple[int, ...] = ()
) -> tuple[str, tuple[str, ...]]:
    """The text to show, and the refs for the event's `blobs`."""
    if len(text) <= limit_chars:
        return text, ()
    text = tx.storable.text(text)
    ref = tx.keep(text.encode(), sources)
    return _page(text, ref, 0, min(limit_chars, PAGE_CHARS)), (ref,)


def _page(text: str, ref: str, offset: int, size: int) -> str:
    end = offset + size
    if end >= len(text):
        return text[offset:]
    return f'{text[offset:end]}\n[{len(text) - end} more characters: read_more(ref="{ref}", offset={end})]'


@tool(effect="read", untrusted=False)
async def read_more(context: ToolContext, ref: str, offset: int = 0) -> Atomically:
    """Read on in a long text that was cut short."""

    def page(tx: Transaction) -> ToolResult:
        # The session already carries the marks of whatever brought this text in.
        session = tx.session(context.session)
        size = min(PAGE_CHARS, context.runtime.tools.result_limit(session)) - 100
        if ref not in session.blobs or (data := tx.blob(ref)) is None:
            if (aside := session.set_aside(ref, tx.find_session)) is None:
                raise ToolError(f"This session has no text with the ref {ref!r}.")
            return ToolResult(_page(aside[0], ref, max(offset, 0), size), sources=aside[1])
        return ToolResult(_page(data.decode(errors="replace"), ref, max(offset, 0), size), blobs=(ref,))

    return Atomically(page)
