"""The entry point."""

from importlib import import_module
from pkgutil import iter_modules

from wakelog.ops.cli import commands
from wakelog.ops.cli.app import cli
from wakelog.ops.cli.generated import add_generated_commands


def load_commands() -> None:
    for module in iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    add_generated_commands()


def main() -> None:
    load_commands()
    cli(prog_name="wakelog")
