"""Checking that history is as it was written (P10)."""

from collections.abc import Callable
from dataclasses import dataclass

from wakelog.kernel import codec
from wakelog.kernel.errors import BadInput, UnreadableLog
from wakelog.kernel.events.base import EVENT_TYPES
from wakelog.kernel.events.log import Erased
from wakelog.kernel.log import Log

PROGRESS_EVERY = 50_000


@dataclass(frozen=True)
class Verification:
    ok: bool
    events: int
    """How many events are sound."""
    head: str
    """POSITION:HASH of the last sound event. Kept elsewhere, it proves everything up to there."""
    first_bad: int | None = None
    problem: str = ""


def verify(log: Log, head: str = "", progress: Callable[[int], None] = lambda _: None) -> Verification:
    """Walk the chain. Only a `head` that was kept elsewhere can reveal a cut-off or rewritten end."""
    kept_position, kept_hash = _parse(head) if head else (0, b"")
    count, previous = 0, codec.GENESIS
    blanks: set[int] = set()

    def bad(position: int, problem: str) -> Verification:
        sound = min(count, position - 1)
        proof = f"{sound}:{log.hash_at(sound).hex()}"
        return Verification(False, sound, proof, position, f"Event {position} {problem}.")

    for row in log.rows():
        _, position, topic, state = row
        if position != count + 1:
            return bad(count + 1, "is missing")
        previous, blank = codec.true_hash(row, previous)
        if previous != state[:32]:
            return bad(position, "was altered or moved")
        if position == kept_position and previous != kept_hash:
            return bad(position, "is not the kept head: it, or history before it, was rewritten")
        if blank:
            blanks.add(position)
        if topic == Erased.type:
            blanks.difference_update(codec.decode(row).event.positions)
        elif topic not in EVENT_TYPES:
            try:
                codec.kind_of(topic, position)
            except UnreadableLog:
                return bad(position, f"has the unknown type {topic!r}")
        count = position
        if not count % PROGRESS_EVERY:
            progress(count)
    if blanks:
        return bad(min(blanks), "was blanked, and no erasure names it")
    if count < kept_position:
        return bad(count + 1, f"is missing: the log is cut off before the kept head, event {kept_position}")
    return Verification(True, count, f"{count}:{previous.hex()}")


def _parse(head: str) -> tuple[int, bytes]:
    try:
        position, digest = head.strip().split(":")
        if int(position) > 0:
            return int(position), bytes.fromhex(digest)
    except ValueError:
        pass
    raise BadInput(f"{head!r} is not a head. It looks like POSITION:HASH, as `verify` prints it.")
