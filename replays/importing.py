"""Importing a dialogue: the real loop is told what the file says, and its decisions are logged.

So the session reads, replays and forks like any other. It is history and untrusted. It reserves and
spends nothing, waits for nothing, and its calls count as reads, so the folds of the world stay as they are.
"""

from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from wakelog.kernel.activity import release
from wakelog.kernel.errors import BadInput
from wakelog.kernel.events.base import Event, Json
from wakelog.kernel.events.experiments import SessionImported, WordingKept
from wakelog.kernel.events.models import ModelRequested
from wakelog.kernel.events.sessions import AgentBound, MessageReceived, NoteAdded, RunCancelled
from wakelog.kernel.events.tools import ToolFinished, ToolStarted
from wakelog.kernel.fences import defused, fenced, noted
from wakelog.kernel.folds import Fold
from wakelog.kernel.intake import Receipt, open_session
from wakelog.kernel.loop import Conversation
from wakelog.kernel.model_calls import response_to
from wakelog.kernel.models import Message, ModelError, ModelRequest, Reply, ToolRequest, Usage
from wakelog.kernel.prefixes import Prefix
from wakelog.kernel.tool_calls import fingerprint
from wakelog.kernel.transaction import Transaction
from wakelog.replays.chat import ChatMessage
from wakelog.replays.dialogues import Dialogue, Line, image_url, text_of, wording_of

AGENT = "imported"
UNLIMITED = 10**12
NO_RESULT = "(the recording has no result for this call)"

IMPORTED: Fold[tuple[int, str]] = Fold(
    "imported",
    "world",
    tuple[int, str],
    (SessionImported,),
    lambda record: (record.event.token,),
    lambda _, record: (record.position, record.stream),
)


def import_dialogue(tx: Transaction, dialogue: Dialogue, format: str, file: str) -> Receipt:
    if not dialogue.lines:
        raise BadInput("The conversation has no messages.")
    token = fingerprint(tx, "import", from_json(tx.storable.dumps(dialogue)))
    if (first := tx.get(IMPORTED, token)) and not tx.record(first[0]).erased:
        return Receipt(*first, duplicate=True)
    name = free_name(tx, "import")
    session = open_session(tx, name, AGENT, mode="history")
    assert isinstance(session, Conversation)
    tx.cause = tx.append(name, SessionImported(token=token, format=format, file=file)).position
    _Retelling(tx, session).tell(dialogue)
    return Receipt(tx.cause, name, duplicate=False)


def free_name(tx: Transaction, kind: str) -> str:
    name = f"{kind}-{tx.position + 1}"
    while tx.find_session(name):
        name += "b"
    return name


class _Retelling:
    def __init__(self, tx: Transaction, session: Conversation) -> None:
        self._tx = tx
        self._session = session
        self._open: list[tuple[Any, str, int]] = []
        """Calls with no result yet: the file's id, ours, and the line that the result will be."""

    def tell(self, dialogue: Dialogue) -> None:
        tx, lines = self._tx, dialogue.lines
        messages = [ChatMessage.model_validate(line.message) for line in lines]
        has_system = messages[0].role in ("system", "developer")
        system = self._bind(text_of(messages[0].content) if has_system else "", dialogue)
        places: list[int | None] = [0] if has_system else []
        for line, message in zip(lines[len(places) :], messages[len(places) :], strict=True):
            places.append(self._take(line, message))
        self._close_step()
        if self._session.run:
            self._observe(RunCancelled(status="stopped", reason="The recording ends here."))
        ours = [system, *self._session.context.messages]
        entries = [
            wording_of(line, place, {} if place is None else ours[place])
            for line, place in zip(lines, places, strict=True)
        ]
        sources = tuple(range(tx.cause, tx.position + 1))
        self._observe(WordingKept(entries=entries, details=dialogue.details, sources=sources))

    @property
    def _last_line(self) -> int:
        """The system message is line 0."""
        return len(self._session.context.messages)

    def _bind(self, system: str, dialogue: Dialogue) -> Message:
        tx = self._tx
        system = tx.storable.text(defused(system))
        data = tx.storable.dumps(Prefix(system, dialogue.tools, {}))
        model = next((line.model for line in dialogue.lines if line.model), "unknown")
        bound = AgentBound(
            definition="",
            model=model[:200],
            prefix=tx.keep(data, (tx.cause,)),
            prefix_bytes=len(data),
            max_steps=UNLIMITED,
            window_tokens=UNLIMITED,
            release=release(),
            untrusted=True,
        )
        self._observe(bound)
        return {"role": "system", "content": system}

    def _take(self, line: Line, message: ChatMessage) -> int | None:
        """Gives the line of our dialogue that the message became."""
        text = text_of(message.content)
        if message.role in ("tool", "function") and (call := self._answered_by(message)):
            self._finish(call, defused(text) if text.strip() else "(no output)", _images(message))
            return call[2]
        self._close_step()
        if message.role == "assistant":
            return self._reply(line, message)
        if message.role == "user":
            shown = defused(text) if text.strip() else "(empty message)"
            prompt = "" if shown == text else shown
            self._observe(MessageReceived(text=text, prompt=prompt, images=_images(message), untrusted=True))
        else:
            self._note(fenced(f"recorded {message.role} message", text), wakes=False)
        return self._last_line

    def _reply(self, line: Line, message: ChatMessage) -> int | None:
        tx, session = self._tx, self._session
        if session.run is None:
            self._note("In the recording, the agent went on here unasked.", wakes=True)
        decision = session.decide()
        assert decision and session.binding and isinstance(decision[0], ModelRequested)
        intent = decision[0].model_copy(update={"model": line.model[:200] or session.binding.model})
        asked = tx.append(session.name, intent, cause=decision[1], decided=True)
        calls = [ToolRequest(c.function.name, self._json(c.function.arguments)) for c in message.calls]
        # The file's tokens and cost stay with its wording: they are not ours.
        reply = Reply(text_of(message.content), calls, usage=Usage(cost_micros=0))
        try:
            event = response_to(intent, ModelRequest([]), reply, tx.storable)
        except ModelError as error:
            raise BadInput(str(error)) from None
        # The file says what came of a malformed call, so the loop must not answer it by itself.
        texts = tuple(replace(call, malformed="") for call in event.calls)
        place = self._last_line + 1
        self._observe(event.model_copy(update={"calls": texts, "untrusted": True}), asked.position)
        ids = enumerate(zip(message.calls, session.calls, strict=True), place + 1)
        self._open = [(call.id, ours, result_line) for result_line, (call, ours) in ids]
        return place if calls or self._last_line == place else None

    def _answered_by(self, message: ChatMessage) -> tuple[Any, str, int] | None:
        """Ids can repeat or be missing, so the first open call that fits is the one."""
        id = message.tool_call_id
        return next((call for call in self._open if None in (id, call[0]) or str(call[0]) == str(id)), None)

    def _finish(self, call: tuple[Any, str, int], result: str, images: tuple[str, ...] = ()) -> None:
        self._open.remove(call)
        id, started = call[1], self._session.running[call[1]]
        tool, ok = self._session.calls[id].tool, result is not NO_RESULT
        finished = ToolFinished(id=id, tool=tool, ok=ok, result=result, images=images, untrusted=True)
        self._observe(finished, started.position)

    def _close_step(self) -> None:
        for call in list(self._open):
            self._finish(call, NO_RESULT)

    def _note(self, text: str, wakes: bool) -> None:
        self._observe(NoteAdded(topic="import", prompt=noted("import", text), wakes=wakes, untrusted=True))

    def _observe(self, event: Event, cause: int | None = None) -> None:
        """Append it, and all that the loop then decides short of asking the model."""
        tx, session = self._tx, self._session
        tx.append(session.name, event, cause=cause)
        while (decision := session.decide()) and not isinstance(decision[0], ModelRequested):
            decided, cause = decision
            if isinstance(decided, ToolStarted):
                decided = decided.model_copy(update={"effect": "read"})
            tx.append(session.name, decided, cause=cause, decided=True)

    def _json(self, arguments: str | Json | None) -> str:
        return arguments if isinstance(arguments, str) else self._tx.storable.dumps(arguments or {}).decode()


def _images(message: ChatMessage) -> tuple[str, ...]:
    """Only those that the file itself holds: a fork must not make a provider fetch an address."""
    urls = map(image_url, message.content) if isinstance(message.content, list) else ()
    return tuple(url for url in urls if url.startswith("data:image/"))
