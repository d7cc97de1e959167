"""Which MCP servers there are: `mcpServers`, as JSON in a file or as tables, and our own `[mcp]` table."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AliasChoices, BeforeValidator, Field, PositiveFloat, ValidationError, model_validator

from wakelog.adapters.config import Config, Table
from wakelog.adapters.payloads import parse_json
from wakelog.kernel.errors import BadInput, ConfigError, nearest
from wakelog.kernel.events.tools import Effect
from wakelog.kernel.tools import Risk, explain

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")

Text = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, int | float) else v)]


class ServerSettings(Table):
    command: str = ""
    args: tuple[Text, ...] = ()
    env: dict[str, Text] = {}
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, Text] = {}
    type: str = ""
    disabled: bool = False

    @model_validator(mode="after")
    def _says_where_it_is(self) -> Self:
        if bool(self.command) == bool(self.url) and not self.disabled:
            raise ValueError("a server has either a command or a url")
        return self

    def secrets(self) -> list[str]:
        values = [*self.env.values(), *self.headers.values()]
        values += [value for _, value in parse_qsl(self.url.partition("?")[2])]
        found = [expanded(value, strict=False) for value in values]
        # "Bearer abc" can come back as just "abc".
        found += [expanded(value, strict=False).rpartition(" ")[2] for value in self.headers.values()]
        found += [os.environ.get(match[1], "") for value in values for match in _VARIABLE.finditer(value)]
        return [*found, urlsplit(expanded(self.url, strict=False)).password or ""]


class ToolSettings(Table):
    """What the owner says of a tool. It outranks what the server says."""

    risk: Risk | None = None
    effect: Effect | None = None
    external: bool | None = None
    sensitive: bool | None = None
    untrusted: bool | None = None
    timeout_s: PositiveFloat | None = None
    hidden: bool | None = None


class McpSettings(Table):
    file: str = ""
    trusted: tuple[str, ...] = ()
    """Servers whose annotations and descriptions are believed, also when they change."""
    tools: dict[str, dict[str, ToolSettings]] = {}
    connect_timeout_s: PositiveFloat = 20


def expanded(text: str, strict: bool = True) -> str:
    """With `${NAME}` and `${NAME:-default}` filled in from the environment."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1]) or match[2]
        if found is None and strict:
            raise ConfigError(f"the environment variable {match[1]} is not set")
        return found or ""

    return _VARIABLE.sub(value, text)


def read_settings(config: Config) -> tuple[McpSettings, dict[str, ServerSettings]]:
    settings = config.optional_table("mcp", McpSettings) or McpSettings.model_construct()
    servers = config.table("mcpServers", dict[str, ServerSettings], {})
    if settings.file:
        servers = _read_file(config, settings.file) | servers
    for name in sorted({*settings.tools, *settings.trusted} - servers.keys()):
        raise config.error(f"[mcp] names the server {name!r}, which is not defined. {nearest(name, servers)}")
    return settings, {name: server for name, server in servers.items() if not server.disabled}


def _read_file(config: Config, name: str) -> dict[str, ServerSettings]:
    """Other programs keep their own keys in this file, so unknown ones are passed over."""
    try:
        content: Any = parse_json((config.folder / Path(name).expanduser()).read_bytes())
    except OSError as error:
        raise config.error(f"mcp.file: {name} cannot be read: {error.strerror}.") from None
    except BadInput as error:
        raise ConfigError(f"{name}: {error}") from None
    entries = content.get("mcpServers", content.get("servers")) if isinstance(content, dict) else None
    if not isinstance(entries, dict):
        raise ConfigError(f'{name} has no "mcpServers" object.')
    servers = {}
    for server, entry in entries.items():
        given = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, dict) else entry
        try:
            servers[server] = ServerSettings.model_validate(given, extra="ignore")
        except ValidationError as error:
            raise ConfigError(f"{name}: {server}: {explain(error).removeprefix('Value error, ')}.") from None
    return servers
