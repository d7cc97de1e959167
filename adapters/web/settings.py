"""The `[web]` table."""

import re

from pydantic import Field, field_validator

from wakelog.adapters.config import Strings, Table

HOST = re.compile(
    r"(?P<any>\*\.(?=.+\.[^\W\d]))?(?P<name>[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?"
)


class WebSettings(Table):
    hosts: Strings = ()
    timeout_s: float = Field(default=30, gt=0, le=600)

    @field_validator("hosts")
    @classmethod
    def _are_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        plain = tuple(host.strip().lower() for host in hosts)
        for host in plain:
            if not HOST.fullmatch(host):
                raise ValueError(f"{host!r} is not like example.com, *.example.com or example.com:8443")
        return plain
