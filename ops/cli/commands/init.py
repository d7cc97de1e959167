"""`init`: a commented config, put together from the pieces in starter/."""

import os
from importlib.resources import files
from pathlib import Path
from string import Template

import click
import orjson

from wakelog.adapters.config import FILE_NAME
from wakelog.kernel.errors import Conflict
from wakelog.ops.cli.app import command
from wakelog.ops.cli.output import Output

STARTING_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai/gpt-5.4-mini",
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
}


@command("init")
@click.option("--model", help="Any litellm name. By default, one whose API key is set.")
def init(out: Output, model: str | None) -> None:
    """Write a commented wakelog.toml in this folder."""
    path = Path(FILE_NAME)
    if path.exists():
        raise Conflict(f"{path} is already here. Nothing was changed.")
    key = next((name for name in STARTING_MODELS if os.environ.get(name)), next(iter(STARTING_MODELS)))
    values = {"model": orjson.dumps(model or STARTING_MODELS[key]).decode()}
    pieces = sorted(files("wakelog.ops.cli").joinpath("starter").iterdir(), key=lambda piece: piece.name)
    text = "\n".join(piece.read_text("utf-8") for piece in pieces if piece.name.endswith(".toml"))
    path.write_text(Template(text).safe_substitute(values), "utf-8")
    if out.json:
        out.show({"config": str(path), "model": model or STARTING_MODELS[key]})
    needed = "" if model or os.environ.get(key) else f"set {key}, then "
    out.say(f'Wrote {path}. Next: {needed}wakelog run "Hello"', "green")
