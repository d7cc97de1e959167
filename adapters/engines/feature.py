"""The `[engines]` tables."""


def install(host: Host) -> None: ...
