"""Why something happened: the chain of its causes, across sessions, back to an input."""

from collections.abc import Iterator
from typing import Any

from wakelog.kernel.events.base import Record
from wakelog.kernel.events.tools import ToolStarted
from wakelog.kernel.log import Log


def causes(log: Log, position: int) -> Iterator[Record[Any]]:
    """The event, then each cause in turn. A call that needed approval goes by way of that approval."""
    while True:
        yield (record := log.get(position))
        cause = record.cause
        if isinstance(record.event, ToolStarted) and record.event.approval:
            approval = log.get(record.event.approval)
            if approval.stream == record.stream:
                cause = approval.position
            else:
                yield approval  # A standing one, which had nothing to do with this request.
        if not 0 < cause < position:
            return
        position = cause
