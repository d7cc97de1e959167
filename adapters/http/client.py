"""Calling operations on a running server."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from wakelog.adapters.http.tokens import token_of
from wakelog.adapters.operations.catalogue import Entry
from wakelog.adapters.storage.folder import DataFolder
from wakelog.kernel.errors import WakelogError


class Client:
    def __init__(self, folder: DataFolder, url: str) -> None:
        headers = {"Authorization": f"Bearer {token_of('owner', folder.path)}"}
        # No proxy from the environment may see the token.
        self.http = httpx.AsyncClient(base_url=url, headers=headers, timeout=None, trust_env=False)

    async def call(self, entry: Entry, arguments: dict[str, Any]) -> Any:
        values = entry.arguments(**arguments).model_dump(mode="json", exclude_unset=True)
        path = re.sub(r"{(\w+)[^}]*}", lambda match: _in_path(values.pop(match[1])), entry.path)
        try:
            if entry.method == "GET":
                response = await self.http.get(
                    path, params={k: v for k, v in values.items() if v is not None}
                )
            else:
                response = await self.http.request(entry.method, path, json=values)
        except httpx.TransportError as error:
            raise WakelogError(f"The server at {self.http.base_url} did not answer: {error!r}") from error
        if response.is_error:
            is_problem = "json" in response.headers.get("content-type", "")
            raise WakelogError(
                response.json()["detail"] if is_problem else f"The server failed: {response.text}"
            )
        return entry.result.validate_json(response.content)

    @asynccontextmanager
    async def watching(self, session: str, on_text: Callable[[str], None]) -> AsyncIterator[None]:
        async def relay(lines: AsyncIterator[str]) -> None:
            async for line in lines:
                if line.startswith("data: "):
                    on_text(orjson.loads(line[6:]))

        async with self.http.stream("GET", f"/v1/sessions/{_in_path(session)}/text") as response:
            task = asyncio.create_task(relay(response.aiter_lines()))
            try:
                yield
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)


def _in_path(value: object) -> str:
    return quote(str(value), safe="").replace(".", "%2E")
