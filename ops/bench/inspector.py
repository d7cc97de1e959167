"""How long a session of 5,000 steps takes to open in Chromium, from the address to its answer on screen."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from time import perf_counter

import uvicorn
from playwright.async_api import Browser, async_playwright
from starlette.types import ASGIApp

import wakelog
from wakelog.adapters.http.server import build_app, listen
from wakelog.testing import FunctionModel, ModelRequest, Reply, call

STEPS = 5000
ROUNDS = 5
ANSWER = "All of them are unchanged."
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@asynccontextmanager
async def chromium() -> AsyncIterator[Browser]:
    async with async_playwright() as playwright:
        launch = playwright.chromium.launch
        async with await launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS) as browser:
            yield browser


@asynccontextmanager
async def served(app: ASGIApp, port: int = 0) -> AsyncIterator[str]:
    """Gives the app's address on loopback."""
    listener = listen("127.0.0.1", port)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=0)
    serving = asyncio.create_task((server := uvicorn.Server(config)).serve([listener]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
    finally:
        server.should_exit = True
        await serving


@wakelog.tool(effect="read")
async def fetch(key: str) -> str:
    return f"The value of {key} is unchanged since the last look."


def long_worker(steps: int) -> wakelog.Agent:
    def script(request: ModelRequest) -> Reply | str:
        return ANSWER if (step := len(request.messages) // 2) >= steps else call("fetch", key=f"k{step}")

    return wakelog.Agent("lead", FunctionModel(script), tools=[fetch], max_steps=steps + 1)


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    async with wakelog.open(folder / "data", agents=[long_worker(round(STEPS * scale))]) as kernel:
        await kernel.run("lead", "Fetch them all.", session="long")
        await kernel.idle()
        async with served(build_app(kernel)) as url, chromium() as browser:
            page = await browser.new_page()
            await page.goto(url + (await kernel.pair()).path)

            async def seconds_to(tab: str, selector: str) -> float:
                await page.goto("about:blank")
                began = perf_counter()
                await page.goto(f"{url}#/session?name=long&tab={tab}", wait_until="commit")
                await page.wait_for_selector(selector, state="attached")
                return perf_counter() - began

            timeline = [await seconds_to("", ".bubble.good") for _ in range(ROUNDS)]
            context = [await seconds_to("context", ".part.fresh") for _ in range(ROUNDS)]
        [summary] = await kernel.sessions(session="long")
    return {"steps": summary.steps, "timeline_opens_s": median(timeline), "context_opens_s": median(context)}
