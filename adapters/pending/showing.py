"""Open items as the model sees them: beside hot memory, and among what compaction keeps."""

from wakelog.adapters.pending.items import find, items_of
from wakelog.adapters.pending.wording import fact_line, title_of
from wakelog.kernel.fences import fenced
from wakelog.kernel.loop import Conversation
from wakelog.kernel.prefixes import Section
from wakelog.kernel.transaction import Transaction
from wakelog.projections.pending import LOADS


def for_hot_memory(tx: Transaction, session: Conversation) -> Section | None:
    """The agent's newest items, by their facts alone, so that they bring no mark into the session."""
    if (load := tx.get(LOADS, session.agent)) is None:
        return None
    lines = [f"{fact_line(item)}, in {item.session}" for ref in load.newest if (item := find(tx, *ref))]
    return Section("\n".join([f"Items that are still open: {load.count_open}. The newest:", *lines]))


def for_pins(tx: Transaction, session: Conversation) -> Section | None:
    """The session's own. It has seen all their words before."""
    if not (items := items_of(tx, session.name, "task", "reply", "question", "mail")):
        return None
    lines = [
        f"{fact_line(item)}{f', as {item.key}' * (item.kind == 'task')}: {title_of(item, tx.record)}"
        for item in items
    ]
    text = "These are still open. Do not ask for them again.\n" + fenced("open items", "\n".join(lines))
    return Section(text, tuple(item.about for item in items))
