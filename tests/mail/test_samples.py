"""Real mail from public corpora, through `feed`."""

import json

from tests.support.scripts import lead, logged, playing
from wakelog.adapters.operations.base import Upload


async def test_sample_mails_are_taken_as_expected_and_once(open_kernel, samples):
    expected = [json.loads(line) for line in (samples / "mail/expected.jsonl").read_text().splitlines()]
    files = [Upload(row["file"], (samples / "mail" / row["file"]).read_bytes()) for row in expected]
    async with open_kernel(lead(playing())) as kernel:
        fed = await kernel.feed(files)
        assert [each.error for each in fed if each.error] == []
        events = {event.position: event.data for event in await logged(kernel, "mail.received")}
        agreeing = [
            row["file"]
            for row, data in zip(expected, (events[each.position] for each in fed), strict=True)
            if data["from"] == row.get("from", data["from"]).lower()
            and data["subject"] == row.get("subject", data["subject"])
            and data["automatic"] == row.get("is_auto_generated", data["automatic"])
            and row.get("body_contains", "") in data["text"]
        ]
        assert len(agreeing) >= len(expected) - 4, {row["file"] for row in expected} - {*agreeing}
        print(len(agreeing), "of", len(expected), "agree;", sum(each.duplicate for each in fed), "duplicates")
        assert all(each.duplicate for each in await kernel.feed(files))
        await kernel.idle()
