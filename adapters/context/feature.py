"""Compaction, pinned rules, skills and tool catalogues."""

from wakelog.adapters.context.pins import Pins
from wakelog.adapters.host import Host


def install(host: Host) -> None:
    host.parts.setdefault(Pins, Pins())
