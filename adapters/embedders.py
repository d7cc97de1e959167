"""The embedder port on a local model and on litellm. Both load on first use, off the event loop."""

import asyncio
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wakelog.adapters.models.errors import model_error
from wakelog.adapters.models.library import load_litellm
from wakelog.adapters.models.settings import ModelSettings
from wakelog.kernel.models import ModelError

if TYPE_CHECKING:
    from wakelog.adapters.bert import SentenceModel

DEFAULT_LOCAL_MODEL = "intfloat/e5-small-v2"
"""For English. sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 suits other languages."""
MAX_TEXT_CHARS = 2000
"""Only the start of a longer text is embedded. Full-text search reads all of it."""

_MODEL_FILES = ["config.json", "tokenizer.json", "model.safetensors", "1_Pooling/config.json"]
_LOCAL_BATCH = 8
_REMOTE_BATCH = 64
_REMOTE_TIMEOUT_S = 60


class LocalEmbedder:
    """A BERT sentence model, by its name on the Hugging Face hub or by its folder."""

    def __init__(self, model: str | Path = DEFAULT_LOCAL_MODEL) -> None:
        self.name = str(model)
        # The E5 family is trained with these labels, and its files do not say so.
        is_e5 = re.search(r"\be5\b", Path(model).name, re.I)
        self._query_label, self._document_label = ("query: ", "passage: ") if is_e5 else ("", "")
        self._loading = threading.Lock()
        self._model: SentenceModel | None = None

    async def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for batch in _batches(texts, _LOCAL_BATCH):
            vectors += await asyncio.to_thread(self._embed, self._document_label, batch)
        return vectors

    async def embed_query(self, text: str) -> list[float]:
        return (await asyncio.to_thread(self._embed, self._query_label, [clipped(text)]))[0]

    def _embed(self, label: str, texts: list[str]) -> list[list[float]]:
        with self._loading:
            self._model = self._model or self._load()
        return self._model.embed([label + text for text in texts])

    def _load(self) -> "SentenceModel":
        try:
            from wakelog.adapters.bert import SentenceModel

            folder = Path(self.name).expanduser()
            return SentenceModel(folder if folder.is_dir() else _from_hub(self.name))
        except ImportError as error:
            message = "The local embedder needs an extra: pip install 'wakelog[embeddings]'"
            raise ModelError(message, "fatal", billed=False) from error
        except Exception as error:
            message = f"{self.name}: cannot load this embedding model: {error}"
            raise ModelError(message, "fatal", billed=False) from error


class LiteLLMEmbedder:
    """Any litellm embedding model. Each batch is one request, never retried here."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.name = settings.model

    async def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        return [
            vector for batch in _batches(texts, _REMOTE_BATCH) for vector in (await self.request(batch))[0]
        ]

    async def embed_query(self, text: str) -> list[float]:
        return (await self.embed_documents([text]))[0]

    async def request(self, texts: list[str]) -> tuple[list[list[float]], int]:
        """The vectors, and the tokens that the provider counted: 0 if it did not say."""
        api_key = self._api_key()
        litellm = await asyncio.to_thread(load_litellm)
        litellm.DEFAULT_MAX_RETRIES = 0  # Its embedding route reads max_retries=0 as "use the default".
        try:
            response = await litellm.aembedding(
                **self.settings.params,
                model=self.name,
                input=texts,
                api_base=self.settings.api_base,
                api_key=api_key,
                timeout=min(self.settings.timeout_s, _REMOTE_TIMEOUT_S),
                num_retries=0,
                max_retries=0,
            )
            items = sorted(response.data, key=lambda item: item["index"])
        except Exception as error:
            # Not chained: litellm's exceptions can quote the key.
            raise model_error(self.name, error, answering=False, api_key=api_key) from None
        if len(items) != len(texts):
            message = f"{self.name}: asked for {len(texts)} vectors and got {len(items)}"
            raise ModelError(message, "transient", billed=True)
        return [item["embedding"] for item in items], getattr(response.usage, "prompt_tokens", 0) or 0

    def _api_key(self) -> str | None:
        variable = self.settings.api_key_env
        if not variable:
            # With None, litellm would send the provider's usual key to the user's own server.
            return "no-key-configured" if self.settings.api_base else None
        if key := os.environ.get(variable, "").strip():
            return key
        raise ModelError(f"{self.name}: set the environment variable {variable}", "fatal", billed=False)


def _from_hub(name: str) -> Path:
    """A model that is already on disk is used as it is, with no request."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(name, file) for file in _MODEL_FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    return Path(snapshot_download(name, allow_patterns=_MODEL_FILES))


def _batches(texts: Sequence[str], size: int) -> list[list[str]]:
    return [[clipped(text) for text in texts[start : start + size]] for start in range(0, len(texts), size)]


def clipped(text: str) -> str:
    """Tokenizers refuse lone surrogates, and providers refuse an empty text."""
    return text[:MAX_TEXT_CHARS].encode(errors="replace").decode() or " "
