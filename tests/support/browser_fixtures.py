"""One Chromium for all tests. Those that use it need `pytest.mark.asyncio(loop_scope="session")`."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio

PATIENCE_MS = 20_000


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    from playwright.async_api import expect

    from wakelog.ops.bench.inspector import chromium

    expect.set_options(timeout=PATIENCE_MS)
    async with chromium() as launched:
        yield launched


@pytest.fixture
def watched_page(browser):
    """`async with watched_page(url) as page`. A console error or a request outside `url` fails the test.

    Chromium logs a broken content policy as an error, and so too each failed request: list the
    `expected` ones by part of their message.
    """

    @asynccontextmanager
    async def opened(url, expected=(), **options):
        problems = []
        async with await browser.new_context(base_url=url, **options) as context:
            context.set_default_timeout(PATIENCE_MS)
            context.on("console", lambda message: message.type == "error" and problems.append(message.text))
            context.on("weberror", lambda error: problems.append(error.error.stack))
            context.on("dialog", lambda dialog: problems.append(f"A dialog opened: {dialog.message}"))
            context.on("request", lambda r: r.url.startswith((url, "data:")) or problems.append(r.url))
            try:
                yield await context.new_page()
            finally:
                assert [each for each in problems if not any(part in each for part in expected)] == []

    return opened


@pytest.fixture
def inspect(watched_page):
    """`async with inspect(kernel) as page`: a real server, and a paired browser on the `screen`."""
    from wakelog.adapters.http.server import build_app
    from wakelog.ops.bench.inspector import served

    @asynccontextmanager
    async def opened(kernel, screen="", **options):
        async with served(build_app(kernel)) as url, watched_page(url, **options) as page:
            await page.goto(f"{(await kernel.pair()).path}#/{screen}")
            yield page

    return opened
