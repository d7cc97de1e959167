"""Memory. Notes are there for everybody; the rest only for agents that list the "memory" tool set."""

import asyncio
import logging
from functools import cache

from wakelog.adapters.host import Finding, Host
from wakelog.adapters.memory.archive import keep_archive
from wakelog.adapters.memory.briefing import Briefing
from wakelog.adapters.memory.capture import Capture
from wakelog.adapters.memory.editions import EDITIONS, SHELVES, USES
from wakelog.adapters.memory.finder import Finder
from wakelog.adapters.memory.notes import GISTS, NOTES
from wakelog.adapters.memory.open_items import OpenItems
from wakelog.adapters.memory.readers import OUTSIDERS, TOOLSET
from wakelog.adapters.memory.settings import MemorySettings
from wakelog.adapters.memory.shown import SHOWN
from wakelog.adapters.memory.tools import PRIVATE_RECALL_GATE, forget, recall_tool, remember
from wakelog.adapters.memory.weekly import Weekly
from wakelog.kernel.errors import WakelogError
from wakelog.kernel.tools import Tool
from wakelog.projections.memory import memory_projection

EMBED_EVERY_S = 60
RETRY_AFTER_S = 900

logger = logging.getLogger("wakelog")


def install(host: Host) -> None:
    settings = host.config.table("memory", MemorySettings, {})
    finder = host.parts[Finder] = Finder(host, settings)
    host.parts.setdefault(OpenItems, OpenItems())
    host.views.add(memory_projection(host.log))
    for fold in (NOTES, GISTS, OUTSIDERS, SHOWN, SHELVES, USES, EDITIONS):
        host.runtime.ledger.folds.add(fold)

    @cache
    def tools() -> tuple[Tool, ...]:
        return remember, recall_tool(finder), forget

    host.toolsets[TOOLSET] = lambda agent: tools()
    host.runtime.pipeline.gates.append(PRIVATE_RECALL_GATE)
    keep_archive(host)
    Briefing(host)
    Capture(host, settings)
    Weekly(host, settings)

    async def check_settings() -> None:
        _ = finder.embedding, settings.model and host.model(settings.model)

    host.on_start.append(check_settings)
    if settings.embedder:
        _keep_embedding(host, finder)


def _keep_embedding(host: Host, finder: Finder) -> None:
    async def embed_what_is_new() -> None:
        while True:
            try:
                await finder.fill_vectors()
            except WakelogError as error:
                logger.warning("Memory could not be embedded: %s", error)
                await asyncio.sleep(RETRY_AFTER_S)
            await asyncio.sleep(EMBED_EVERY_S)

    async def check() -> list[Finding]:
        try:
            if (embedding := finder.embedding) is None:
                return []
            size = len(await embedding.query("A check.", ()))
        except WakelogError as error:
            return [Finding("memory embedder", False, str(error), "Mend or remove `embedder` in [memory].")]
        return [Finding("memory embedder", True, f"{embedding.name} gives vectors of {size} numbers.")]

    host.services.append(embed_what_is_new)
    host.checks.append(check)
