"""The operations behind the screens."""

import re

import pytest

from tests.support.scripts import lead, logged, playing
from wakelog import NotFound
from wakelog.adapters.inspector.routes import STATIC
from wakelog.adapters.operations.inspecting import MAX_DIFF_LINES
from wakelog.kernel.events.base import EVENT_TYPES
from wakelog.testing import call


def test_the_page_has_no_words_for_an_event_type_or_field_that_is_gone():
    source = (STATIC / "words.js").read_text()
    entries = re.findall(r'^  "([a-z_.]+)": (.*?),\n(?=  ["a-z]|})', source, re.M | re.S)
    assert len(entries) > 40
    for type, words in entries:
        fields = {each.serialization_alias or name for name, each in EVENT_TYPES[type].model_fields.items()}
        assert set(re.findall(r"\bd\.(\w+)", words)) <= fields, type


async def test_activity_is_by_last_event_and_takes_wildcards_literally(open_kernel):
    async with open_kernel(lead(playing())) as kernel:
        for session, text in (
            ("a", "Take 10% off."),
            ("b", "Take 10 lamps."),
            ("c", "Hello."),
            ("a", "More."),
        ):
            await kernel.run("lead", text, session=session)
        first = await kernel.activity(limit=2)
        assert [each.session for each in (*first, *await kernel.activity(after=first.next))] == [
            "a",
            "c",
            "b",
        ]
        assert [each.session for each in await kernel.activity(q="take 10%")] == ["a"]


async def test_a_diff_says_why_it_cannot_show_a_long_or_erased_version(open_kernel):
    def write(path, content):
        return call("write_file", path=path, content=content), "done"

    long = "line\n" * (MAX_DIFF_LINES + 1)
    model = playing(*write("a", "secret"), *write("b", "secret"), *write("c", long))
    async with open_kernel(lead(model, "files")) as kernel:
        for session in "abc":
            await kernel.run("lead", "Write.", session=session)
        erased, kept, too_long = [event.position for event in await logged(kernel, "file.changed")]
        await kernel.erase(session="a")
        assert "secret" not in (await kernel.file_diff(erased)).diff
        assert (await kernel.file_diff(kept)).diff.endswith("+secret")
        assert "too long" in (await kernel.file_diff(too_long)).remark
        assert (await kernel.rollback_diff("1", "b")).diff.endswith("-secret")
        with pytest.raises(NotFound, match="does not touch"):
            await kernel.rollback_diff("1", "../.wakelog/token")
        with pytest.raises(NotFound, match="did not change a file"):
            await kernel.file_diff(1)
