"""For random histories and any position, a full rollback gives the state as of that position."""

import asyncio
import random

import pytest

import wakelog
from tests.support.history_fixtures import BELIEFS, believe, believing, files_in, obedient, orders, write
from tests.support.scripts import lead
from wakelog.kernel.budget import SPEND
from wakelog.kernel.effects import BUSINESS_KEYS
from wakelog.kernel.events.files import FileChanged
from wakelog.kernel.events.log import Custom, RolledBack
from wakelog.kernel.intake import SEEN

SESSIONS = "abc"


@wakelog.tool(untrusted=False, external=False, business_key=lambda arguments: arguments["order"])
async def refund(order: str) -> str:
    return "refunded"


def random_message(rng):
    def random_call():
        path = rng.choice(["f", "g", "d/h"])
        return rng.choice(
            [
                write(path, rng.choice(["x", "y", "xy"])),
                ("edit_file", {"path": path, "old": "x", "new": "xx", "everywhere": True}),
                ("delete_file", {"path": path}),
                ("believe", {"key": rng.choice("klm")}),
                ("refund", {"order": str(rng.random())}),
            ]
        )

    return orders(*(random_call() for _ in range(rng.randint(1, 3)))) if rng.random() < 0.7 else "word " * 200


def files_as_of(log, position):
    refs = {r.event.path: r.event.after for r in log.read(0, position) if isinstance(r.event, FileChanged)}
    return {path: log.blob(ref).decode() for path, ref in refs.items() if ref}


def beliefs_as_of(log, position):
    """Worked out with no masks: a rollback simply copies the state of its target."""
    states = [{}]
    for record in log.read(0, position):
        state = states[-1]
        if isinstance(record.event, RolledBack):
            state = states[record.event.to]
        elif isinstance(record.event, Custom):
            state = state | {record.event.facts["key"]: record.position}
        states.append(state)
    return states[-1]


def messages_as_of(kernel, name, position):
    session = kernel.host.runtime.ledger.sessions.fold(kernel.host.log.stream(name, upto=position))
    messages = session.context.messages if session else []
    return [message for message in messages if 'topic="rollback"' not in str(message["content"])]


@pytest.mark.parametrize("seed", range(10))
async def test_a_full_rollback_gives_the_state_as_of_its_target(open_kernel, workspace, clock, seed):
    rng = random.Random(seed)
    agent = lead(
        obedient(usd_per_call=0.001, context_tokens=4000, max_output_tokens=100), "files", believe, refund
    )
    # A rollback's own events are one deed, so no target lies among them.
    targets, start = [1], 2
    for _ in range(2):
        async with open_kernel(agent, features=[believing], clock=clock) as kernel:
            log, transact = kernel.host.log, kernel.host.runtime.transact
            for _ in range(3):
                for _ in range(rng.randint(0, 5)):
                    names = rng.sample(SESSIONS, rng.randint(1, 2))
                    runs = [
                        kernel.run("lead", random_message(rng), session=n, id=str(rng.random()))
                        for n in names
                    ]
                    await asyncio.gather(*runs)
                targets += range(start, log.store.last_position() + 1)
                to = rng.choice(targets)

                def world(tx):
                    return [dict(tx.items(fold)) for fold in (SPEND, SEEN, BUSINESS_KEYS)]

                facts = await transact(world)
                assert (await kernel.rollback(to)).ok
                await kernel.idle()
                start = end = log.store.last_position()
                assert await transact(world) == facts
                assert await transact(lambda tx: dict(tx.items(BELIEFS))) == beliefs_as_of(log, to)
                assert files_in(workspace) == files_as_of(log, to)
                for name in SESSIONS:
                    assert messages_as_of(kernel, name, end) == messages_as_of(kernel, name, to)
