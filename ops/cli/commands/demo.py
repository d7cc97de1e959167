"""`demo`: runs ops/demo/ in a folder of its own, and lays the story out."""

import os
import shlex
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakelog.ops.cli.app import command
from wakelog.ops.cli.output import Output, styled

if TYPE_CHECKING:
    from wakelog.ops.demo.story import Chapter
    from wakelog.wiring import Kernel

OPENING = """\
A lamp shop's bad morning. The model is scripted, and careless on purpose. All else is real.
Each line is read back from the log or the mail server. The numbers are events in the log."""
MARGIN = 18


@command("demo")
@click.option("--inspect", is_flag=True, help="Then leave the inspector open on it, until Ctrl-C.")
@click.option("--keep", is_flag=True, help="Keep its temporary folder, to try other commands in.")
async def demo(out: Output, inspect: bool, keep: bool) -> None:
    """Watch an agent survive a bad draft, a kill and a poisoned memory. Needs no key and no config."""
    from wakelog.ops.demo import play, story

    # They would put the demo's events into a real log, and let its inspector take real tokens.
    for name in [name for name in os.environ if name.startswith("WAKELOG_")]:
        del os.environ[name]
    if not out.json:
        click.echo(OPENING)
    with _folder(keep) as folder:
        async with play.mail_server() as server:
            with out.working(lambda: "Starting a worker, and killing it"):
                await play.set_up(folder, server)
                workers = await play.crash_and_restart(folder, server)
            async with play.open_shop(folder) as kernel:
                with out.working(lambda: "Playing the rest of the morning"):
                    await play.settle(kernel, server)
                    await play.forget_a_result(kernel)
                    await play.poison_and_roll_back(kernel)
                _show(out, await story.tell(kernel, server, workers))
                if keep:
                    _point(out, "folder", str(folder), f"Try: wakelog -C {shlex.quote(str(folder))} log")
                if inspect:
                    await _serve(out, kernel)
    if out.ok and not (inspect or keep or out.json):
        click.echo("Look inside with `wakelog demo --inspect`, or start your own with `wakelog init`.")


@contextmanager
def _folder(keep: bool) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="wakelog-demo-"))
    try:
        yield folder
    finally:
        if not keep:
            shutil.rmtree(folder)


def _show(out: Output, chapters: "list[Chapter]") -> None:
    if out.json:
        out.show([{"model": "scripted"}, *chapters])
        return
    out.ok = all(chapter.ok for chapter in chapters)
    width = min(max(shutil.get_terminal_size((100, 0)).columns, 50), 100) - MARGIN
    for chapter in chapters:
        mark = styled("✓", "green") if chapter.ok else styled("✗", "red")
        click.echo(f"\n{mark} {styled(chapter.title, bold=True)}")
        for line in chapter.lines:
            text = f"\n{' ' * MARGIN}".join(textwrap.wrap(line.text, width))
            position = styled(f"{line.position or '':>5}", dim=True)
            click.echo(f"{position}  {styled(f'{line.who:<11}', 'cyan')}{styled(text)}")
        if chapter.missing:
            click.echo(styled(f"  This did not happen. {chapter.missing}", "red"))
    click.echo()


def _point(out: Output, name: str, value: str, words: str) -> None:
    out.show({name: value}) if out.json else click.echo(words)


async def _serve(out: Output, kernel: "Kernel") -> None:
    from wakelog.adapters.http import server

    async def announce(url: str) -> None:
        link = f"{url}/{(await kernel.pair()).path}"
        _point(out, "link", link, f"Open the inspector, within ten minutes: {link}\nCtrl-C ends the demo.")

    with server.listen("127.0.0.1", 0) as listener:
        await server.serve(kernel, listener, announce)
