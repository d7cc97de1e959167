"""What-if: recorded inputs, calls and answers go through other gates, and nothing runs.

The gates belong to a scratch runtime that cannot write, over the log as it was just before each decision.
So a gate that reads a fold or the session sees that moment. History stays as recorded: a call that would
now be blocked still counts as made when the next one is judged.
"""

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import orjson
from pydantic_core import to_json

from wakelog.kernel.activity import Attempt
from wakelog.kernel.agents import ReadyAgent
from wakelog.kernel.events.base import Event, Json, Record
from wakelog.kernel.events.gates import ApprovalRequested, GateBlocked, Stage
from wakelog.kernel.events.models import ModelRequested
from wakelog.kernel.events.sessions import AgentBound, InputAdmitted, RunFinished
from wakelog.kernel.events.tools import ToolFinished, ToolStarted
from wakelog.kernel.fences import PREAMBLE
from wakelog.kernel.gates import Check, Gate
from wakelog.kernel.log import Log
from wakelog.kernel.loop import Conversation
from wakelog.kernel.prefixes import Prefix, prefix_of
from wakelog.kernel.runtime import Runtime
from wakelog.kernel.session import Session
from wakelog.kernel.transaction import Transaction
from wakelog.replays.forks import stand_ins
from wakelog.replays.stores import Past
from wakelog.replays.strict import Change, Observer, Ruling, text_diff

STRIDE = 1000
"""How many events are taken in at a time, so that a server stays responsive."""
SUBJECT_CHARS = 300
_RULED = (InputAdmitted, ToolStarted, RunFinished, GateBlocked, ApprovalRequested)


class Then:
    """The scratch runtime's clock. It shows the recorded time, and no deadline ever comes."""

    at = 0

    def now(self) -> int:
        return self.at

    def call_at(self, at: int, callback: Callable[[], None]) -> Callable[[], None]:
        return lambda: None


@dataclass
class Findings:
    changes: dict[str, Change] = field(default_factory=dict)
    """By the id of the input, call or answer."""
    not_evaluated: set[str] = field(default_factory=set)


class Retrial:
    def __init__(self, runtime: Runtime, past: Past, clock: Then, unjudged: Collection[str] = ()) -> None:
        """`runtime` runs on `past` and `clock`. What only `unjudged` gates objected to stays as recorded."""
        self._runtime, self._past, self._clock, self._unjudged = runtime, past, clock, set(unjudged)
        self.findings: dict[str, Findings] = {}
        runtime.pipeline.gates = [self._without_waiting(gate) for gate in runtime.pipeline.gates]
        for name, agent in runtime.agents.items():
            gates = [self._without_waiting(gate) for gate in agent.declared.gates]
            runtime.agents[name] = replace(agent, declared=replace(agent.declared, gates=gates))

    async def judge(self, records: Iterator[Record[Any]]) -> None:
        """`records` are in log order."""
        for record in records:
            if not (record.decided and isinstance(record.event, _RULED) and record.event.id) or record.erased:
                continue
            while self._past.upto + STRIDE < record.position:
                self._past.upto += STRIDE
                await self._runtime.transact(lambda tx: None)
            self._past.upto, self._clock.at = record.position - 1, record.at
            await self._runtime.transact(lambda tx, record=record: self._judge(tx, record))  # type: ignore[misc]

    def _judge(self, tx: Transaction, record: Record[Any]) -> None:
        session, recorded = tx.session(record.stream), record.event
        findings = self.findings.setdefault(session.name, Findings())
        decision, objectors = session.decide(), set(_objection(recorded)[0])
        if decision is None or session.mode == "fork" or recorded.id in findings.changes:
            return
        proposal = decision[0]
        if not isinstance(proposal, InputAdmitted | ToolStarted | RunFinished) or proposal.id != recorded.id:
            return
        clearance = session.clearances.get(recorded.id)
        if tx.record(decision[1]).erased or (clearance and clearance.denial):
            return
        judged = self._try(tx, session, proposal)
        was, now = _ruling(recorded), _ruling(judged)
        approved = clearance and clearance.approval and now == "needs approval"
        if was != now and not approved and not (objectors and objectors <= self._unjudged):
            gates, reason = _objection(recorded if now == "allowed" else judged)
            stage, tool, subject = _subject(session, proposal)
            findings.changes[recorded.id] = Change(
                record.position, stage, tool, was, now, gates, reason, subject[:SUBJECT_CHARS]
            )

    def _try(
        self, tx: Transaction, session: Session, proposal: InputAdmitted | ToolStarted | RunFinished
    ) -> Event:
        runtime, savepoint, agent = self._runtime, tx.savepoint(), session.agent
        agents = runtime.agents
        if session.mode == "history" and agents:
            # An import is judged as the first agent's work, whether or not that has the tool.
            first = next(iter(agents.values()))
            absent = stand_ins([{"name": proposal.tool}] if isinstance(proposal, ToolStarted) else [])
            runtime.agents = agents | {agent: replace(first, tools=absent | first.tools)}
        try:
            if isinstance(proposal, ToolStarted):
                admitted = runtime.tools.admit(tx, session, proposal)
            else:
                admitted = runtime.pipeline.admit(tx, session, proposal)
        finally:
            runtime.agents = agents
            tx.restore(savepoint)
        return admitted.intent if isinstance(admitted, Attempt) else admitted

    def _without_waiting(self, gate: Gate) -> Gate:
        """A gate that needs time keeps its recorded verdict. With none, it is reported and left out."""

        def check(check: Check) -> Any:
            verdict = gate.check(check)
            clearance = check.session.clearances.get(check.id)
            if isinstance(verdict, asyncio.Future):
                verdict.cancel()
            if not inspect.isawaitable(verdict) or (clearance and gate.name in clearance.answers):
                return verdict
            if inspect.iscoroutine(verdict):
                verdict.close()
            self.findings[check.session.name].not_evaluated.add(gate.name)
            return None

        return replace(gate, check=check)


def same_agent(log: Log, agents: dict[str, ReadyAgent]) -> Observer:
    """An observer to which another prompt, tool set or step limit is a difference."""

    def observe(session: Session, record: Record[Any]) -> str | None:
        event = record.event
        if session.mode != "live" or not isinstance(event, AgentBound | ModelRequested):
            return None
        if (agent := agents.get(session.agent)) is None:
            return f"There is no agent {session.agent!r} any more."
        if isinstance(event, AgentBound):
            data = log.blob(event.prefix)
            return None if data is None else _prefix_difference(Prefix.load(data), event.model, agent)
        limit = agent.declared.max_steps
        if (
            record.decided
            and isinstance(session, Conversation)
            and session.run
            and session.run.steps >= limit
        ):
            return f"The run would stop here, at its limit of {limit} steps."
        return None

    return observe


def _prefix_difference(recorded: Prefix, model: str, agent: ReadyAgent) -> str | None:
    """What features add after the preamble, such as the memory index, is state and not definition."""
    now = prefix_of(agent, agent.model)
    instructions, preamble, _ = recorded.system.partition(PREAMBLE)
    recorded = Prefix(
        instructions + preamble, recorded.tools, recorded.params if model == agent.model.name else now.params
    )
    return text_diff(_readable(recorded), _readable(now)) or None


def _readable(prefix: Prefix) -> str:
    def indented(value: Json) -> str:
        return orjson.dumps(value, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode()

    tools = [f"tool {tool['function']['name']}: {indented(tool['function'])}" for tool in prefix.tools]
    return "\n".join(["system:", prefix.system, *tools, f"params: {indented(prefix.params)}"])


def _ruling(event: Event) -> Ruling:
    if isinstance(event, GateBlocked) or (isinstance(event, ToolFinished) and not event.ok):
        return "blocked"
    return "needs approval" if isinstance(event, ApprovalRequested) else "allowed"


def _objection(event: Event) -> tuple[tuple[str, ...], str]:
    if isinstance(event, GateBlocked | ApprovalRequested):
        return event.gates, event.reason.removeprefix("Refused.\n")
    return (), event.result if isinstance(event, ToolFinished) else ""


def _subject(session: Session, proposal: InputAdmitted | ToolStarted | RunFinished) -> tuple[Stage, str, str]:
    if isinstance(proposal, ToolStarted):
        return "call", proposal.tool, to_json(proposal.arguments).decode()
    if isinstance(proposal, RunFinished):
        return "answer", "", proposal.text
    event = session.inbox[proposal.id].event
    return "input", "", event.text or event.prompt
