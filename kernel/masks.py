"""Which events the rollbacks so far hide from belief (P9). A rollback that is itself hidden is undone."""

from collections.abc import Iterable
from typing import NamedTuple


class Mask(NamedTuple):
    after: int
    before: int
    """The position of the rollback event."""
    sessions: tuple[str, ...] = ()
    """Empty means every stream."""

    def covers(self, stream: str) -> bool:
        return not self.sessions or stream in self.sessions


def hidden_ranges(rollbacks: Iterable[Mask], stream: str) -> tuple[tuple[int, int], ...]:
    """The ranges (after, before) of one stream that are hidden, given all rollbacks in log order."""
    ranges: list[tuple[int, int]] = []
    for mask in reversed(list(rollbacks)):
        if mask.covers(stream) and not is_hidden(ranges, mask.before):
            ranges.append((mask.after, mask.before))
    return tuple(reversed(ranges))


def is_hidden(ranges: Iterable[tuple[int, int]], position: int) -> bool:
    return any(after < position < before for after, before in ranges)
