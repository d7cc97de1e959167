"""The "files" tool set. A result carries the marks of every file that it shows anything of."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any

from pydantic import NonNegativeInt

from wakelog.adapters.workspace.disk import PUBLIC, is_public
from wakelog.adapters.workspace.workspace import Found, Workspace
from wakelog.kernel.errors import BadInput, NotFound, WakelogError
from wakelog.kernel.excerpts import PAGE_CHARS
from wakelog.kernel.tools import Tool, ToolContext, ToolError, ToolResult, tool
from wakelog.kernel.transaction import Transaction
from wakelog.projections.files import Marks, marks_of

PAGE_ENTRIES = 200
MAX_MATCHES = 50
MATCH_CHARS = 200
_ONLY_PUBLIC = '[Only public/ was looked at. The rest, path=".", is private.]'


class Mismatch(BadInput):
    """An edit does not fit the file, which says something of what the file holds."""


def file_tools(workspace: Workspace) -> list[Tool]:
    files = _Files(workspace)
    reads = (files.read_file, files.list_files, files.search_files)
    writes = (files.write_file, files.edit_file, files.delete_file)
    return [
        *(tool(_refusing(each), effect="read", untrusted=False) for each in reads),
        *(tool(_refusing(each), effect="idempotent", external=False, untrusted=False) for each in writes),
    ]


def _refusing(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(function)
    async def refusing(**arguments: Any) -> Any:
        try:
            return await function(**arguments)
        except WakelogError as error:
            raise ToolError(str(error)) from error

    return refusing


class _Files:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._disk = workspace.disk

    async def read_file(self, context: ToolContext, path: str, offset: NonNegativeInt = 0) -> ToolResult:
        """Read a text file in your workspace. A long one comes in pages: `offset` counts characters."""
        found = await self._workspace.find(self._disk.locate(path))
        text = _decoded(found.path, found.data)[0]
        room = await context.transact(
            lambda tx: context.runtime.tools.result_limit(tx.session(context.session))
        )
        end = offset + min(PAGE_CHARS, room - 100)
        page = text[offset:end] or f"(nothing here: the file has {len(text)} characters)"
        if end < len(text):
            page += f"\n[{len(text) - end} more characters: read on with offset={end}]"
        return await self._showing(context, page, [found])

    async def list_files(
        self, context: ToolContext, path: str = "", offset: NonNegativeInt = 0
    ) -> ToolResult:
        """List the files in your workspace, or under one of its folders, with their sizes in bytes."""
        top, remarks = await self._scope(context, path)
        entries = await asyncio.to_thread(lambda: list(self._disk.walk(top)))
        end = offset + PAGE_ENTRIES
        lines = [f"{name}\t{status.st_size}" for name, status in entries[offset:end]] or ["(no files)"]
        if end < len(entries):
            remarks.append(f"[{len(entries) - end} more files: list on with offset={end}]")
        shown = await asyncio.to_thread(lambda: [self._workspace.identify(*e) for e in entries[offset:end]])
        return await self._showing(context, "\n".join(lines + remarks), shown)

    async def search_files(self, context: ToolContext, text: str, path: str = "") -> ToolResult:
        """Find the lines that hold `text`, in any letter case, in your workspace or under `path`."""
        if not text.strip():
            raise BadInput("Say what text to look for.")
        top, remarks = await self._scope(context, path)
        lines, shown, private = await asyncio.to_thread(self._search, text.casefold(), top)
        if len(lines) > MAX_MATCHES:
            remarks.append("[There are more. Narrow the text or the path.]")
        result = "\n".join((lines[:MAX_MATCHES] or ["(no match)"]) + remarks)
        # That a private file does not hold some text is private too.
        return await self._showing(context, result, shown, Marks(sensitive=private))

    async def write_file(self, context: ToolContext, path: str, content: str) -> str:
        """Create or replace a text file in your workspace. Only files under public/ are for outsiders."""
        path, data = self._disk.locate(path), content.encode()
        marks = await self._workspace.change(context, path, lambda old: data)
        return f"Wrote {path} ({len(data):,} bytes).{_if_held_back(path, marks)}"

    async def edit_file(
        self, context: ToolContext, path: str, old: str, new: str, everywhere: bool = False
    ) -> ToolResult:
        """Replace the exact text `old` by `new` in a file. It must occur once, unless `everywhere`."""
        path = self._disk.locate(path)

        def edited(data: bytes | None) -> bytes:
            return _edited(path, data, old, new, everywhere, self._disk.max_file_bytes)

        try:
            marks = await self._workspace.change(context, path, edited, edit=True)
        except Mismatch as error:
            told = await self._showing(context, f"Error: {error}", [await self._workspace.find(path)])
            had = await context.transact(lambda tx: marks_of(tx.session(context.session)))
            if had.plus(marks_of(told)) == had:
                raise
            return told
        return ToolResult(f"Edited {path}.{_if_held_back(path, marks)}", sensitive=marks.sensitive)

    async def delete_file(self, context: ToolContext, path: str) -> str:
        """Delete a file in your workspace."""
        real = self._disk.locate(path)
        if (self._disk.root / path).is_symlink():
            raise BadInput(f"{path} is a link to {real}. Only files can be deleted.")

        def gone(data: bytes | None) -> None:
            if data is None:
                raise NotFound(f"There is no file {real}.")

        await self._workspace.change(context, real, gone)
        return f"Deleted {real}."

    async def _scope(self, context: ToolContext, path: str) -> tuple[str, list[str]]:
        """Just looking around must not bring anything private into an outsider's session."""
        marks = await context.transact(lambda tx: marks_of(tx.session(context.session)))
        if not path and not context.asker.owner and marks == Marks(untrusted=True):
            return self._disk.locate(PUBLIC), [_ONLY_PUBLIC]
        top = self._disk.locate(path)
        if top not in (".", PUBLIC) and not (self._disk.root / top).exists():
            raise NotFound(f"There is no file or folder {top}.")
        return top, []

    def _search(self, wanted: str, top: str) -> tuple[list[str], list[Found], bool]:
        lines: list[str] = []
        shown: list[Found] = []
        private = False
        for path, _ in self._disk.walk(top):
            private |= not is_public(path)
            with suppress(BadInput):
                found = self._workspace.read(path)
                if wanted not in (text := _decoded(path, found.data)[0]).casefold():
                    continue
                shown.append(found)
                for number, line in enumerate(text.splitlines(), 1):
                    if (at := line.casefold().find(wanted)) >= 0:
                        start = max(at - MATCH_CHARS // 2, 0)
                        lines.append(f"{path}:{number}: {line[start : start + MATCH_CHARS].strip()}")
                    if len(lines) > MAX_MATCHES:
                        return lines, shown, private
        return lines, shown, private

    async def _showing(
        self, context: ToolContext, text: str, files: Sequence[Found], *more: Marks
    ) -> ToolResult:
        def marked(tx: Transaction) -> ToolResult:
            origins = [self._workspace.reading(tx, context.session, found) for found in files]
            marks = Marks().plus(*more, *(origin.marks for origin in origins))
            sources = tuple(source for origin in origins for source in origin.sources)
            return ToolResult(text, untrusted=marks.untrusted, sensitive=marks.sensitive, sources=sources)

        return await context.transact(marked)


def _decoded(path: str, data: bytes | None) -> tuple[str, str]:
    """The text, and the encoding in which to write it back."""
    if data is None:
        raise NotFound(f"There is no file {path}. See what there is with list_files.")
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text ({len(data):,} bytes).") from None


def _edited(path: str, data: bytes | None, old: str, new: str, everywhere: bool, max_bytes: int) -> bytes:
    text, encoding = _decoded(path, data)
    if not old:
        raise BadInput("`old` is empty. To replace the whole file, use write_file.")
    if text.count("\r\n") * 2 > text.count("\n") and not ("\n" in old and old in text and "\r" not in old):
        # Models write bare line feeds, whatever the file has.
        old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
    count = text.count(old)
    if not count:
        raise Mismatch(f"{path} does not hold that text. Read it, and copy the text exactly.")
    if count > 1 and not everywhere:
        raise Mismatch(f"{path} holds that text {count} times. Give more of it, or set everywhere.")
    if count * (len(new) - len(old)) > max_bytes:
        raise Mismatch(f"A file can hold at most {max_bytes:,} bytes.")
    return text.replace(old, new).encode(encoding)


def _if_held_back(path: str, marks: Marks) -> str:
    if is_public(path) and marks.sensitive:
        return (
            f" It may hold private text, so it stays private until the owner runs: wakelog files trust {path}"
        )
    return ""
