"""The entry point."""

import gc
from importlib import import_module
from pkgutil import iter_modules

import click


def load_commands() -> click.Group:
    from wakelog.ops.cli import commands
    from wakelog.ops.cli.app import cli
    from wakelog.ops.cli.generated import add_generated_commands

    for module in iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    add_generated_commands()
    return cli


def main() -> None:
    # Importing makes no garbage, and looking for some takes a fifth of a short command's time.
    gc.disable()
    try:
        cli = load_commands()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    gc.freeze()
    gc.enable()
    cli(prog_name="wakelog")
