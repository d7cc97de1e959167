"""The `[workspace]` table and the "files" tool set. Other features find the Workspace in `host.parts`."""

from functools import cache
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from wakelog.adapters.config import FILE_NAME, Config, Table
from wakelog.adapters.host import Host
from wakelog.adapters.workspace.disk import Disk
from wakelog.adapters.workspace.tools import file_tools
from wakelog.adapters.workspace.workspace import Workspace
from wakelog.projections.files import FILES, TRACKED

MB = 1024 * 1024


class WorkspaceSettings(Table):
    path: str = "workspace"
    quota_mb: PositiveFloat = 500
    max_file_mb: PositiveFloat = 25
    max_files: PositiveInt = 20_000


def settings_of(config: Config) -> WorkspaceSettings:
    return config.optional_table("workspace", WorkspaceSettings) or WorkspaceSettings.model_construct()


def disk_of(config: Config, data: Path) -> Disk:
    settings = settings_of(config)
    forbidden = [data, config.path or config.folder.resolve() / FILE_NAME]
    return Disk(config.folder / Path(settings.path).expanduser(), forbidden, int(settings.max_file_mb * MB))


def install(host: Host) -> None:
    settings, disk = settings_of(host.config), disk_of(host.config, host.folder.path)
    if "workspace" in host.config.tables:
        disk.check_root()
    workspace = Workspace(host.runtime, disk, int(settings.quota_mb * MB), settings.max_files)
    host.parts[Workspace] = workspace
    for fold in (FILES, TRACKED):
        host.runtime.ledger.folds.add(fold)
    tools = cache(lambda: file_tools(workspace))
    host.toolsets["files"] = lambda agent: tools()
    host.on_start.append(workspace.recover)
