"""Events about snapshots, erasures and restores."""

from typing import Literal

from wakelog.kernel.events.base import Event

Occasion = Literal["named", "hourly", "risk", "rollback", "shutdown"]


class SnapshotTaken(Event):
    """A name for a position. It holds no state: its hash seals all that came before."""

    type = "snapshot.taken"
    name: str
    occasion: Occasion = "named"
    config: dict[str, str] = {}
    """A keyed token of each setting, so that a rollback can say which differ."""


class ErasureFinished(Event):
    """No byte is left of what the erasure at `erasure` names."""

    type = "erasure.finished"
    erasure: int


class Restored(Event):
    """The log before this came from a backup. What happened between the two is unknown."""

    type = "backup.restored"
    backup_at: int
