"""Durable `POST /v1/events` from 64 clients, against an empty FastAPI route under the same server settings.

The servers are processes of their own. The clients write ready-made bytes to kept-alive sockets, and
`client_cpu_share` shows how far they are from being the limit.
"""

import asyncio
import multiprocessing
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx
import uvicorn
from fastapi import FastAPI

import wakelog
from wakelog.adapters.http import server
from wakelog.adapters.http.tokens import token_of
from wakelog.testing import FunctionModel

CLIENTS = 64
REQUESTS = 20_000


class _Load(NamedTuple):
    per_s: float
    client_cpu_share: float


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    """Each event opens a session, in three settings.

    While `recording`, no agent runs. While `waiting`, runs begin and every model request hangs. While
    `answering`, each run goes to its end.
    """
    requests, loads = max(int(REQUESTS * scale), CLIENTS), {}
    for kind in ("empty", "recording", "waiting", "answering"):
        (data := folder / kind).mkdir(parents=True, exist_ok=True)
        token, ids = token_of("owner", data), count()
        async with _serving(kind, data) as port:
            await _load(port, token, ids, max(requests // 10, CLIENTS))
            loads[kind] = await _load(port, token, ids, requests)
    empty = loads.pop("empty")
    figures = {"empty_route_per_s": empty.per_s, "client_cpu_share": empty.client_cpu_share}
    for kind, load in loads.items():
        figures |= {f"{kind}_per_s": load.per_s, f"{kind}_share_of_empty_route": load.per_s / empty.per_s}
    return figures


@asynccontextmanager
async def _serving(kind: str, data: Path) -> AsyncIterator[int]:
    with server.listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        process = multiprocessing.get_context("spawn").Process(target=_run, args=(kind, data, listener))
        process.start()
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=120) as http:
            await http.get(f"http://127.0.0.1:{port}/healthz")
        yield port
    finally:
        process.kill()
        await asyncio.to_thread(process.join)


def _run(kind: str, data: Path, listener: socket.socket) -> None:
    asyncio.run(_serve_empty(listener) if kind == "empty" else _serve_kernel(kind, data, listener))


async def _serve_empty(listener: socket.socket) -> None:
    app = FastAPI()

    @app.post("/v1/events", status_code=202)
    async def empty() -> None: ...

    await uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off")).serve(
        [listener]
    )


async def _serve_kernel(kind: str, data: Path, listener: socket.socket) -> None:
    async def script(request: object) -> str:
        if kind == "waiting":
            await asyncio.Event().wait()
        return "done"

    agents = [wakelog.Agent("lead", FunctionModel(script))]
    async with wakelog.open(data, agents=agents, mode="write" if kind == "recording" else "serve") as kernel:
        await server.serve(kernel, listener, lambda url: asyncio.sleep(0))


class _Client(asyncio.Protocol):
    """One request at a time, for as long as there are any."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self._requests = requests
        self._received = b""
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def send(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self.done.set_result(None)
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        if not ended or len(body) < int(head.partition(b"content-length: ")[2].split(None, 1)[0]):
            return
        if head.startswith(b"HTTP/1.1 202") and b'"duplicate":true' not in body:
            self._received = b""
            self.send()
        else:
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(RuntimeError(f"A request was not taken: {self._received!r}"))


async def _load(port: int, token: str, ids: Iterator[int], total: int) -> _Load:
    head = f"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n".encode()
    head += b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
    bodies = [
        b'{"id": "order-%d", "text": "An order came in. Please confirm it."}' % next(ids)
        for _ in range(total)
    ]
    requests, loop = iter([head % (len(body), body) for body in bodies]), asyncio.get_running_loop()
    clients = [
        (await loop.create_connection(lambda: _Client(requests), "127.0.0.1", port))[1]
        for _ in range(CLIENTS)
    ]
    began, cpu_began = time.perf_counter(), time.process_time()
    for client in clients:
        client.send()
    await asyncio.gather(*(client.done for client in clients))
    took_s = time.perf_counter() - began
    return _Load(total / took_s, (time.process_time() - cpu_began) / took_s)
