"""A place to run a page's examples: an empty folder, in which every model is scripted."""

import ast
import asyncio
import builtins
import dis
import inspect
import re
import sys
from contextlib import AsyncExitStack
from types import CodeType, ModuleType

import pytest

import wakelog
from tests.docs.pages import PAGES
from tests.docs.stages import STAGES
from wakelog.adapters.models import litellm_model
from wakelog.testing import FunctionModel


@pytest.fixture(autouse=True)
def _folder_with_scripted_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("WAKELOG_STORE", raising=False)
    monkeypatch.setattr(
        litellm_model, "LiteLLMModel", lambda settings: FunctionModel(lambda request: "ALLOW")
    )


@pytest.fixture
async def run_page(monkeypatch):
    """Runs a page's Python blocks in order as one module, under every name that the page gives it."""

    async def run(name):
        page, module = PAGES[name], ModuleType("example")
        for alias in {"example", *re.findall(r"^# (\w+)\.py$", page.text, re.M), *_modules_named_in(page)}:
            monkeypatch.setitem(sys.modules, alias, module)
        names = vars(module)
        if stage := STAGES.get(name):
            names |= {"wakelog": wakelog} | await stage(stack)
        programs = [
            # Padded, so that a traceback shows the line of the page.
            compile("\n" * block.line + block.code, page.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            for block in page.blocks("python")
        ]
        for program in programs:
            # In a thread, where an example can call `asyncio.run`. One that awaits only gives a coroutine.
            if inspect.iscoroutine(started := await asyncio.to_thread(eval, program, names)):
                await started
        used = {name for program in programs for name in _globals_used(program)}
        assert not used - names.keys() - vars(builtins).keys(), "the page uses names that it never defines"
        return module

    async with AsyncExitStack() as stack:
        yield run


def _modules_named_in(page):
    return {name for block in page.blocks("toml") for name in re.findall(r'"([a-z_]+):\w+"', block.code)}


def _globals_used(code):
    """Also by functions that the example only defines."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_used(constant)
