"""Memory under real rollback and erasure."""

from tests.support.memory_fixtures import proposing
from tests.support.scripts import playing, text_of
from wakelog.testing import call

CUSTOMER = "customer@example.com"


def on_disk(folder, word):
    return [file.name for file in (folder / ".wakelog").iterdir() if word in file.read_bytes().lower()]


async def test_a_rollback_takes_back_notes_the_archive_and_the_index(open_memory, clock):
    model = playing("ok", call("remember", text="The van is red.", replaces="van"))
    async with open_memory(model) as kernel:
        await kernel.memory.add("The van is blue.", key="van")
        await kernel.run("lead", "Hello.", session="a")
        await kernel.snapshot("before")
        await kernel.run("lead", "The van is red now.", session="a")
        clock.advance(days=1)
        await kernel.run("lead", "Hello.", session="b")
        assert "is red" in model.requests[-1].messages[0]["content"]
        await kernel.rollback("before")
        assert [hit.text for hit in await kernel.memory.search("van", conversations=True)] == [
            "The van is blue."
        ]
        for session in "abc":
            await kernel.run("lead", "Which colour is the van?", session=session)
            seen = text_of(model.requests[-1])
            assert "is blue" in seen and "is red" not in seen and "remember" not in seen


async def test_erasing_a_correspondent_leaves_no_word_of_theirs_in_memory(open_memory, clock, tmp_path):
    model = playing()
    summary = lambda request: "A quokka came up." if "quokka" in text_of(request) else "The van."  # noqa: E731
    side = playing(proposing("The customer keeps a quokka."), summary, summary)
    async with open_memory(model, side=side) as kernel:
        await kernel.memory.add("The van is blue.")
        await kernel.run("lead", "Hello.")
        await kernel.run("lead", "You should know that I keep a quokka at home.", asker=CUSTOMER)
        await kernel.idle()
        clock.advance(days=7)
        await kernel.idle(patience_s=0)
        await kernel.run("lead", "And what do I keep at home?", asker=CUSTOMER)
        assert "quokka" in text_of(model.requests[-1]) and on_disk(tmp_path, b"quokka")
        await kernel.erase(correspondent=CUSTOMER)
        assert await kernel.memory.search("quokka", conversations=True) == []
        assert [note.text[-8:] for note in await kernel.memory.notes()] == ["is blue.", "The van."]
        assert on_disk(tmp_path, b"quokka") == []


async def test_an_erased_note_leaves_the_index_and_its_earlier_version_does_not_return(open_memory, tmp_path):
    model = playing()
    async with open_memory(model) as kernel:
        await kernel.memory.add("The van is blue.")
        await kernel.memory.add("The pet is a cat.", key="wombat")
        note = await kernel.memory.add("The pet is a quokka.", key="wombat")
        await kernel.run("lead", "Hello.", session="a")
        await kernel.erase([note.position])
        for session in "ab":
            await kernel.run("lead", "Which pet?", session=session)
            seen = text_of(model.requests[-1])
            assert "is blue" in seen and "quokka" not in seen and "a cat" not in seen
        assert on_disk(tmp_path, b"quokka") == []
