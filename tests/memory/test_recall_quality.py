"""hit@5 on the recall samples, through the public API."""

import asyncio
import json

import pytest

import wakelog


@pytest.mark.parametrize(
    ("name", "target"), [("locomo-dev", 79), ("locomo-facts-dev", 75), ("hurte-dev", 95)]
)
async def test_the_default_search_keeps_its_hit_rate(samples, tmp_path, name, target):
    found = []
    for number, line in enumerate((samples / "recall" / f"{name}.jsonl").read_bytes().splitlines()):
        store = json.loads(line)
        async with wakelog.open(tmp_path / str(number)) as kernel:
            await asyncio.gather(
                *(
                    kernel.memory.add(each["text"], key=each["id"], at=each["at"])
                    for each in store["memories"]
                )
            )
            for question in store["questions"]:
                hits = await kernel.memory.search(question["text"], limit=5)
                found.append(any(hit.key in question["evidence"] for hit in hits))
    print(f"{name}: hit@5 {100 * sum(found) / len(found):.1f}")
    assert 100 * sum(found) / len(found) >= target
