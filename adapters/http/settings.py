"""The `[server]` table."""

from wakelog.adapters.config import Strings, Table
from wakelog.adapters.host import Host


class ServerSettings(Table):
    hosts: Strings = ()
    """The names by which the server is reached, besides localhost and bare addresses."""


def install(host: Host) -> None:
    host.parts[ServerSettings] = host.config.table("server", ServerSettings, {})
