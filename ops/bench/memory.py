"""Memory at 100,000 notes: searching, adding one, and beginning a turn."""

import random
from collections.abc import Awaitable, Callable
from datetime import date, timedelta
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter

import orjson

import wakelog
from wakelog.adapters.operations.base import Upload
from wakelog.testing import FunctionModel

NOTES = 100_000
BATCH = 5000
VOCABULARY = 30_000


class _Prose:
    """Made-up words with the frequencies of real ones (Zipf's law)."""

    def __init__(self) -> None:
        self._random = random.Random(1)
        syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
        self._words = [
            "".join(self._random.choices(syllables, k=self._random.randint(2, 4))) for _ in range(VOCABULARY)
        ]
        # The commonest hundred words of a language are stop words, which a search leaves out.
        self._weights = list(accumulate(1 / (100 + rank) for rank in range(VOCABULARY)))

    def sentence(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=words))


async def _times_ms(times: int, action: Callable[[], Awaitable[object]]) -> list[float]:
    taken = []
    for _ in range(times):
        began = perf_counter()
        await action()
        taken.append((perf_counter() - began) * 1000)
    return taken


async def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    prose, notes = _Prose(), max(int(NOTES * scale), 100)
    agent = wakelog.Agent("lead", FunctionModel(lambda request: "done"), tools=["memory"])
    async with wakelog.open(folder, agents=[agent], config={"memory": {"capture": False}}) as kernel:

        async def add() -> None:
            await kernel.memory.add(prose.sentence(16))
            await kernel.host.views.catch_up()

        figures = {"add and index one, empty store, ms": median(await _times_ms(100, add))}
        began = perf_counter()
        for start in range(0, notes, BATCH):
            days = (date(2026, 1, 1) + timedelta(n // 100) for n in range(start, min(start + BATCH, notes)))
            lines = (orjson.dumps({"text": prose.sentence(16), "at": day}) for day in days)
            await kernel.memory.import_files([Upload("notes.jsonl", b"\n".join(lines))])
            await kernel.host.views.catch_up()
        figures |= {"notes": notes, "imported and indexed, notes/s": notes / (perf_counter() - began)}
        figures["add and index one, full store, ms"] = median(await _times_ms(100, add))
        searches = await _times_ms(200, lambda: kernel.memory.search(prose.sentence(6)))
        turns = await _times_ms(30, lambda: kernel.run("lead", prose.sentence(20)))
    return figures | {
        "search p50, ms": median(searches),
        "search p95, ms": quantiles(searches, n=20)[-1],
        "a turn with index and related work, ms": median(turns),
    }
