"""The reference tables list all that there is, once, and nothing that is gone."""

import re
from dataclasses import fields
from operator import attrgetter

import click
import httpx
import pytest
from fastapi import FastAPI

import wakelog
from tests.docs.pages import PAGES, code_in
from wakelog.adapters.config import OwnerSettings
from wakelog.adapters.operations.catalogue import catalogue
from wakelog.kernel.events.base import EVENT_TYPES
from wakelog.ops.cli.app import cli
from wakelog.ops.cli.main import load_commands


def listed(page, heading="", first_column="", column=0):
    codes = [code for row in PAGES[page].rows(heading, first_column) for code in code_in(row[column])]
    assert len(codes) == len(set(codes)), "something is listed twice"
    return set(codes)


@pytest.fixture
async def kernel(monkeypatch):
    monkeypatch.setenv("WAKELOG_TOKEN", "the-owners-token")
    monkeypatch.setenv("HOOK_SECRET", "the-hooks-secret")
    config = {"webhooks": {"any": {"scheme": "token", "secret_env": "HOOK_SECRET"}}}
    async with wakelog.open(
        agents=[wakelog.Agent("lead", "main", options={"pinned": []})], config=config
    ) as opened:
        yield opened


@pytest.fixture
async def http(kernel):
    app = FastAPI(openapi_url=None)
    app.include_router(kernel.router())
    headers, transport = {"Authorization": "Bearer the-owners-token"}, httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
        yield client


def test_every_event_type():
    assert listed("events.md", first_column="Type") == set(EVENT_TYPES)


def test_every_config_table_agent_key_and_tool_set(kernel):
    config = kernel.host.config
    tables = {re.search(r"\w+", name)[0] for name in listed("config.md", "Tables")}
    assert tables == config._claimed
    assert listed("config.md", "Agents") == config._claimed_by_agents
    assert listed("config.md", "Tool sets") == set(kernel.host.toolsets)
    assert listed("config.md", "Owner") == set(OwnerSettings.model_fields)


def test_every_field_of_an_agent_and_argument_of_open():
    assert listed("agents.md", "`Agent`") == {field.name for field in fields(wakelog.Agent)}
    assert listed("agents.md", "`wakelog.open`") == wakelog.open.__annotations__.keys() - {"return"}


def test_every_operation_with_its_own_command_and_route(kernel):
    rows = [[cell.strip("`") for cell in row[1:]] for row in PAGES["api.md"].rows("Operations")]
    by_method = {method: (command, route) for method, command, route in rows if method}
    for entry in catalogue(wakelog.Kernel):
        command, route = by_method[entry.name]
        assert route == entry.operation.route.replace(":path", "")
        assert entry.operation.command in ("", command)
    assert all(callable(attrgetter(method)(kernel)) for method in by_method)


def test_every_command():
    def names(command):
        if not isinstance(command, click.Group):
            return [""]
        return [f"{word} {rest}".strip() for word, inner in command.commands.items() for rest in names(inner)]

    load_commands()
    assert {name.partition(" -")[0] for name in listed("api.md", "Operations", column=2)} == set(names(cli))


async def test_every_route(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert listed("api.md", "Operations", column=3) == routes


async def test_every_metric(http):
    metrics = re.findall(r"# TYPE (\w+)", (await http.get("/metrics")).text)
    assert listed("operating.md", "Metrics") == set(metrics)
