"""Work that must leave no trace: replaying under other rules, and reading a trajectory file as a log."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wakelog.adapters.config import Config
from wakelog.adapters.host import Host
from wakelog.adapters.storage.checkpoints import SQLiteCheckpoints
from wakelog.adapters.storage.memory import MemoryStore
from wakelog.kernel.agents import Agent
from wakelog.kernel.errors import UnreadableLog
from wakelog.kernel.events.log import FORMAT, SYSTEM, LogCreated
from wakelog.kernel.ledger import Ledger
from wakelog.kernel.log import Log
from wakelog.kernel.session import Sessions
from wakelog.kernel.storable import Storable
from wakelog.kernel.transaction import Transaction
from wakelog.replays.files import Foreign, Recorded, read_file
from wakelog.replays.importing import IMPORTED, import_dialogue
from wakelog.replays.stores import Past
from wakelog.replays.strict import Replay, replay
from wakelog.replays.what_if import Findings, Retrial, Then, same_agent


async def replay_under(
    host: Host, log: Log, names: Sequence[str], upto: int, config: Config | None, agents: Sequence[Agent]
) -> list[Replay]:
    """Replay against `config`, or else the host's own. `agents` take the place of their namesakes."""
    past, clock = Past(log.store), Then()
    async with _rehearsal(host, config, agents, past, clock) as scratch:
        runtime = scratch.runtime
        all_tools = await _learn_tools(host, scratch)
        observe, sessions = same_agent(log, runtime.agents, all_tools), runtime.ledger.sessions
        replays = await asyncio.to_thread(
            lambda: [replay(log.stream(name, upto=upto), sessions, observe) for name in names]
        )
        retrial = Retrial(runtime, past, clock, log is host.log, all_tools)
        foldable = await asyncio.to_thread(_foldable, log, replays, sessions, upto)
        if len(foldable) == 1:
            await retrial.judge(log.stream(next(iter(foldable)), upto=min(foldable.values())))
        else:
            records = log.read(upto=min(upto, log.store.last_position()))
            await retrial.judge(r for r in records if r.position <= foldable.get(r.stream, 0))
    return [_with(each, retrial.findings.get(each.session, Findings())) for each in replays]


def recorded_in(data: bytes, sessions: Sessions) -> list[Recorded]:
    """Each trajectory of a file as a log. One in another format is imported into memory."""
    return [each if isinstance(each, Recorded) else _imported(each, sessions) for each in read_file(data)]


def _imported(foreign: Foreign, sessions: Sessions) -> Recorded:
    store = MemoryStore()
    with closing(SQLiteCheckpoints()) as checkpoints:
        ledger = Ledger(store, checkpoints, Then(), Storable())
        ledger.sessions.deciders = sessions.deciders
        ledger.folds.add(IMPORTED)
        tx = Transaction(ledger)
        tx.append(SYSTEM, LogCreated(format=FORMAT, key="00"))
        store.append(tx.rows[:])  # Tokens need the key from the stored log.
        receipt = import_dialogue(tx, foreign.dialogue, foreign.format, "")
        store.append(tx.rows[1:])
    return Recorded(ledger.log, receipt.session)


@asynccontextmanager
async def _rehearsal(
    host: Host, config: Config | None, agents: Sequence[Agent], past: Past, clock: Then
) -> AsyncIterator[Host]:
    given, base = {agent.name: agent for agent in agents}, config or host.config
    tables = dict(base.tables)
    if isinstance(configured := tables.get("agents", {}), dict):
        tables["agents"] = {name: table for name, table in configured.items() if name not in given}
    in_python = {a.name: a for a in host.given_agents if a.name not in tables.get("agents", ())} | given
    settings = Config(tables, base.path)
    settings.folder = base.folder
    with TemporaryDirectory() as folder:
        async with host.reopen(
            data=Path(folder),
            agents=list(in_python.values()),
            config=settings,
            mode="rehearse",
            clock=clock,
            store=past,
        ) as kernel:
            scratch: Host = kernel.host
            scratch.on_close.pop_all()  # Nothing was started, so nothing is to be wound up.
            scratch.runtime.ledger.listeners.remove(scratch.views.follow)
            yield scratch


async def _learn_tools(host: Host, scratch: Host) -> bool:
    """Some tools are known only from what a server once listed. False if the log does not have them all."""
    known = True
    for recall in scratch.on_rehearse:
        try:
            known &= await host.runtime.transact(recall)
        except UnreadableLog:  # The real kernel does not have this feature.
            known = False
    scratch.define_agents()
    return known


def _foldable(log: Log, replays: list[Replay], sessions: Sessions, upto: int) -> dict[str, int]:
    """How far each session can be judged. Another prompt is no obstacle, but a damaged stream is."""
    ends = {}
    for each in replays:
        strict = each if each.identical else replay(log.stream(each.session, upto=upto), sessions)
        ends[each.session] = upto if strict.diverged_at is None else strict.diverged_at - 1
    return ends


def _with(result: Replay, findings: Findings) -> Replay:
    changes = tuple(findings.changes.values())
    positions = [position for position in (result.diverged_at, *(c.position for c in changes)) if position]
    return replace(
        result,
        identical=not positions,
        diverged_at=min(positions, default=None),
        changes=changes,
        not_evaluated=tuple(sorted(findings.not_evaluated)),
    )
