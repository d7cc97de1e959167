"""The `[engines]` tables."""

from wakelog.adapters.host import Host


def install(host: Host) -> None: ...
