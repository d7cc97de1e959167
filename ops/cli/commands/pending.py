"""How pending items and collected results read."""

from wakelog.adapters.operations.pending import Collected, PendingItem
from wakelog.ops.cli.output import describe, printable, styled


@describe.register
def _item(item: PendingItem) -> str:
    heading = styled(f"{item.id}  {item.kind}", None if item.closed else "yellow", bold=True)
    when = f"since {item.opened.astimezone():%b %d %H:%M}"
    if item.closed:
        when = f"on {item.closed.astimezone():%b %d %H:%M}"
    lines = [
        heading + styled(f"  {item.state}, {when}, in {item.session}"),
        styled(f"  | {item.title}"),
        styled(f"  {item.advice or item.reason}", dim=True) if item.advice or item.reason else "",
    ]
    return "\n".join(filter(None, lines))


@describe.register
def _collected(collected: Collected) -> str:
    return printable(collected.text)
