"""Where memory's vectors come from. A paid request is reserved and logged like any model attempt (P7)."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from wakelog.adapters.embedders import DEFAULT_LOCAL_MODEL, LiteLLMEmbedder, LocalEmbedder, clipped
from wakelog.adapters.host import Host
from wakelog.adapters.models import library
from wakelog.adapters.models.prices import Counts, Prices, prices_for
from wakelog.adapters.models.settings import ModelSettings
from wakelog.kernel.errors import nearest
from wakelog.kernel.events.base import moment
from wakelog.kernel.intake import open_session
from wakelog.kernel.model_calls import ModelUnavailable
from wakelog.kernel.models import ModelError, ModelRequest, Reply, Usage

PURPOSE = "memory embedding"


class Embedding(Protocol):
    """`sources` are the events that the texts came from. Failures are raised as WakelogError."""

    name: str

    async def documents(self, texts: Sequence[str], sources: Sequence[int]) -> list[list[float]]: ...

    async def query(self, text: str, sources: Sequence[int]) -> list[float]: ...


def embedding_for(host: Host, name: str) -> Embedding | None:
    """None for a paid model where the log is only read, because nothing can be reserved there."""
    kind, _, model = name.partition(":")
    if kind == "local" and name not in host.model_settings:
        beside_config = host.config.folder / model
        return _Local(
            LocalEmbedder(beside_config if model and beside_config.is_dir() else model or DEFAULT_LOCAL_MODEL)
        )
    if name not in host.model_settings and "/" not in name:
        hint = nearest(name, ["local", *host.model_settings])
        raise host.config.error(f"memory.embedder: there is no [models.{name}]. {hint}")
    return (
        None
        if not host.runtime.ledger.writable
        else _Paid(host, host.model_settings.get(name) or ModelSettings(model=name))
    )


class _Local:
    def __init__(self, embedder: LocalEmbedder) -> None:
        self._embedder = embedder
        self.name = embedder.name

    async def documents(self, texts: Sequence[str], sources: Sequence[int]) -> list[list[float]]:
        try:
            return await self._embedder.embed_documents(texts)
        except ModelError as error:
            raise ModelUnavailable(str(error)) from error

    async def query(self, text: str, sources: Sequence[int]) -> list[float]:
        try:
            return await self._embedder.embed_query(text)
        except ModelError as error:
            raise ModelUnavailable(str(error)) from error


class _Paid:
    def __init__(self, host: Host, settings: ModelSettings) -> None:
        self._runtime = host.runtime
        self._embedder = LiteLLMEmbedder(settings)
        self._prices: Prices | None = None
        self.name = settings.model

    async def documents(self, texts: Sequence[str], sources: Sequence[int]) -> list[list[float]]:
        if self._prices is None:
            settings = self._embedder.settings
            _, listed = await asyncio.to_thread(library.look_up, self.name, settings.api_base)
            self._prices = prices_for(settings, {"output_cost_per_token": 0} | listed, marks_cache=False)
        session = f"memory-embeddings-{moment(self._runtime.clock.now()):%Y-%m-%d}"
        await self._runtime.transact(lambda tx: open_session(tx, session, "", "jobs"))
        batch = _Batch(self.name, self._embedder, self._prices)
        messages = [{"role": "user", "content": clipped(text)} for text in texts]
        await self._runtime.models.ask(session, batch, messages, PURPOSE, 0, sorted(set(sources)))
        return batch.vectors

    async def query(self, text: str, sources: Sequence[int]) -> list[float]:
        return (await self.documents([text], sources))[0]


@dataclass
class _Batch:
    """One request behind the model port. Its vectors stay out of the log: they are only a cache."""

    name: str
    embedder: LiteLLMEmbedder
    prices: Prices
    vectors: list[list[float]] = field(default_factory=list)
    context_tokens: int = 0
    max_output_tokens: int = 0

    @property
    def params(self) -> Mapping[str, Any]:
        return self.embedder.settings.params

    async def prepare(self) -> None: ...

    def worst_case_micros(self, request_bytes: int) -> int | None:
        return self.prices.worst_case_micros(request_bytes, 0, 0)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        self.vectors, tokens = await self.embedder.request([each["content"] for each in request.messages])
        cost = self.prices.cost_micros(Counts(tokens, 0))
        return Reply(usage=Usage(input_tokens=tokens, cost_micros=cost) if tokens else None)
