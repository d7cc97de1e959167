"""Running a program within limits. When `run_process` returns or is cancelled, its process group is dead."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

MAX_OUTPUT_BYTES = 1024 * 1024
LAST_WORDS_S = 2


@dataclass(frozen=True)
class Ran:
    exit_code: int
    output: str
    stopped: str = ""
    """The limit that it was stopped at, if any."""
    errors: str = ""
    """Its stderr, where that is kept apart."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.stopped


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self, limit_bytes: int) -> None:
        loop = asyncio.get_running_loop()
        self.heard = {1: bytearray(), 2: bytearray()}
        self.ended: asyncio.Future[str] = loop.create_future()
        """With the limit that was passed, or nothing."""
        self.closed: asyncio.Future[None] = loop.create_future()
        self.too_much = ""
        self._limit_bytes = limit_bytes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = self._limit_bytes - len(self.heard[fd])
        self.heard[fd] += data[:room]
        if len(data) > room:
            self.too_much = f"it wrote more than {self._limit_bytes:,} bytes of output"
            self.end(self.too_much)

    def process_exited(self) -> None:
        self.end("")

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)

    def end(self, why: str) -> None:
        if not self.ended.done():
            self.ended.set_result(why)


async def run_process(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout_s: float,
    stdin: bytes = b"",
    cwd: Path | str = "/",
    max_output_bytes: int = MAX_OUTPUT_BYTES,
    errors_apart: bool = False,
    pass_fds: Sequence[int] = (),
    watch: Callable[[], Awaitable[str]] | None = None,
) -> Ran:
    """`watch` runs beside the program, and returns when it has passed a limit, saying which."""
    loop, listener = asyncio.get_running_loop(), _Listener(max_output_bytes)
    with TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        transport, _ = await loop.subprocess_exec(
            lambda: listener,
            *command,
            stdin=given,
            stderr=asyncio.subprocess.PIPE if errors_apart else asyncio.subprocess.STDOUT,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    timer = loop.call_later(timeout_s, listener.end, f"it ran for more than {timeout_s:g} s")
    watching = asyncio.ensure_future(watch()) if watch else loop.create_future()
    try:
        await asyncio.wait([listener.ended, watching], return_when=asyncio.FIRST_COMPLETED)
        stopped = listener.ended.result() if listener.ended.done() else watching.result()
    finally:
        timer.cancel()
        watching.cancel()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            await asyncio.wait([listener.closed], timeout=LAST_WORDS_S)
        finally:
            transport.close()
    output, errors = (listener.heard[fd].decode(errors="replace") for fd in (1, 2))
    code = transport.get_returncode()
    return Ran(-signal.SIGKILL if code is None else code, output, stopped or listener.too_much, errors)
