"""What the tables of webhooks, timers and folders share: a name, and the agent that they wake."""

import re

from wakelog.adapters.host import Host
from wakelog.kernel.errors import BadInput

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,50}")


def check_name(host: Host, table: str, name: str) -> None:
    """It becomes part of a URL, of streams' names and of sessions' names."""
    if not _NAME.fullmatch(name):
        raise host.config.error(f"In [{table}.{name}], the name must be 1 to 50 letters, digits, _ or -.")


def agent_for(host: Host, table: str, name: str, agent: str | None) -> str:
    check_name(host, table, name)
    try:
        return host.agent_name(agent)
    except BadInput as error:
        raise host.config.error(f"{table}.{name}.agent: {error}") from None
