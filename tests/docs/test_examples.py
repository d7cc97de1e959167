"""Every page's examples run, its commands parse and its links lead somewhere."""

import asyncio
import inspect
import json
import re
import tomllib
from pathlib import Path

import click
import pytest

import wakelog
from tests.docs.pages import PAGES, Page, having
from wakelog.ops.cli.app import cli
from wakelog.ops.cli.main import load_commands
from wakelog.replays.recordings import log_of

every_page = pytest.mark.parametrize("page", PAGES.values(), ids=str)


@pytest.mark.parametrize("page", having("python"), ids=str)
async def test_python_examples_run_and_the_tests_among_them_pass(page, run_page, tmp_path):
    module = await run_page(str(page))
    for test in [value for name, value in vars(module).items() if name.startswith("test_")]:
        cases = [{mark.args[0]: value} for mark in getattr(test, "pytestmark", ()) for value in mark.args[1]]
        fixtures = {"tmp_path": tmp_path} if "tmp_path" in inspect.signature(test).parameters else {}
        for case in cases or [{}]:
            if inspect.iscoroutine(started := await asyncio.to_thread(test, **case, **fixtures)):
                await started


@pytest.mark.parametrize("page", having("toml"), ids=str)
async def test_config_examples_open(page, run_page, monkeypatch):
    """Each is laid over the earlier ones, and the models and agents that they assume. Nothing is started."""
    await run_page(str(page))
    Path(".mcp.json").write_text('{"mcpServers": {"tickets": {"url": "https://tickets.example.com/mcp"}}}')
    config = {}
    for block in page.blocks("toml"):
        for variable in re.findall(r'(?:_env = "|\$\{)(\w+)', block.code):
            monkeypatch.setenv(variable, "a-secret-value")
        config |= tomllib.loads(block.code)
        models = {name: {"model": f"openai/{name}"} for name in ("main", "small", "large", "backup")}
        config["models"] = models | config.get("models", {})
        agents = {"lead": {}, "accounts": {}} | config.get("agents", {})
        config["agents"] = {name: {"model": "main"} | table for name, table in agents.items()}
        async with wakelog.open(config=config, mode="rehearse", store=log_of([]).store) as kernel:
            kernel.host.define_agents()


@pytest.mark.parametrize("page", having("json"), ids=str)
def test_json_examples_are_json(page):
    for block in page.blocks("json"):
        for document in re.split(r"\n(?=\{)", block.code):
            json.loads(document)


@every_page
def test_commands_in_examples_parse(page, monkeypatch):
    for variable, value in re.findall(r"export (\w+)=(\S+)", page.text):
        monkeypatch.setenv(variable, value)
    for words in page.commands():
        command, arguments = find_command(words)
        if "--help" not in arguments:
            for word in arguments:  # Some commands read their files while parsing.
                if re.fullmatch(r"[\w-]+\.(eml|jsonl?|toml|zip|md)", word):
                    Path(word).touch()
            assert not (isinstance(command, click.Group) and arguments), f"no such command: {words}"
            command.make_context(" ".join(words), arguments)


@every_page
def test_commands_and_options_in_the_text_exist(page):
    for words in page.mentions():
        command, arguments = find_command(words)
        if not isinstance(command, click.Group) or not arguments:
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(arguments))) <= options_of(command), (
                words
            )
        else:
            assert not arguments[0].islower(), f"no such command: {words}"


@every_page
def test_links_lead_somewhere(page):
    for link in page.links():
        path, _, anchor = link.partition("#")
        target = page.path.parent / path if path else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


def find_command(words):
    load_commands()
    command, words = cli, words[2:] if words[:1] == ["-C"] else words
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def options_of(command):
    return {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
