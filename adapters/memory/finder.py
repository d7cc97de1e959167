"""Searching memory, with vectors if an embedder is configured."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection, select

from wakelog.adapters.host import Host
from wakelog.adapters.memory.settings import MemorySettings
from wakelog.kernel.errors import WakelogError
from wakelog.projections import memory_queries
from wakelog.projections.memory import INDEX_NAME, NAME, PASSAGES, among, entries
from wakelog.projections.memory_queries import Found, Within
from wakelog.projections.search.index import SearchIndex

if TYPE_CHECKING:
    from wakelog.adapters.memory.embedding import Embedding

T = TypeVar("T")

EMBEDDING_BATCH = 64
EMBEDDING_PATIENCE_S = 5
"""How long a session waits for vectors before it searches by words alone."""

logger = logging.getLogger("wakelog")


class Finder:
    def __init__(self, host: Host, settings: MemorySettings) -> None:
        self._host = host
        self._settings = settings
        self._index = SearchIndex(INDEX_NAME)
        self._filling = asyncio.Lock()

    @cached_property
    def embedding(self) -> "Embedding | None":
        if self._settings.embedder is None:
            return None
        from wakelog.adapters.memory.embedding import embedding_for

        return embedding_for(self._host, self._settings.embedder)

    async def query(self, read: Callable[[Connection], T]) -> T:
        return await self._host.views.query(read, needs=NAME)

    async def search(self, query: str, within: Within, limit: int, at: int | None = None) -> list[Found]:
        """For the owner, who waits for every vector and hears if the embedder fails."""
        return await self._search(query, within, limit, await self._vector(query, ()), at)

    async def search_promptly(
        self, query: str, within: Within, limit: int, sources: Sequence[int]
    ) -> list[Found]:
        """For a session, which a slow or broken embedder must not hold up."""
        vector = None
        try:
            async with asyncio.timeout(EMBEDDING_PATIENCE_S):
                vector = await self._vector(query, sources)
        except (TimeoutError, WakelogError) as error:
            logger.warning("Memory is searched by words alone: %s", str(error) or "the embedder is slow.")
        return await self._search(query, within, limit, vector, None)

    async def fill_vectors(self) -> None:
        """Embed whatever has no vector yet."""
        if (embedding := self.embedding) is None:
            return
        async with self._filling:
            await self._host.views.catch_up()
            await self._host.views.write(lambda db: self._index.use_embedder(db, embedding.name))
            while texts := await self.query(self._lacking):
                made = await embedding.documents(list(texts.values()), [id // PASSAGES for id in texts])
                vectors = dict(zip(texts, made, strict=True))
                await self._host.views.write(lambda db, vectors=vectors: self._index.set_vectors(db, vectors))  # type: ignore[misc]

    def _lacking(self, db: Connection) -> dict[int, str]:
        ids = self._index.lacking_vectors(db, EMBEDDING_BATCH)
        rows = db.execute(select(entries.c.id, entries.c.text).where(among(entries.c.id, ids)))
        return {row.id: row.text for row in rows}

    async def _vector(self, query: str, sources: Sequence[int]) -> list[float] | None:
        if self.embedding is None:
            return None
        await self.fill_vectors()
        return await self.embedding.query(query, sources)

    async def _search(
        self, query: str, within: Within, limit: int, vector: list[float] | None, at: int | None
    ) -> list[Found]:
        return await self.query(
            lambda db: memory_queries.search(db, self._index, query, within, limit, vector, at)
        )
