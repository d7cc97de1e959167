"""A replay told step by step: each request exactly as it was sent, and what came back."""

from dataclasses import dataclass, replace
from typing import Any

from wakelog.kernel.events.base import Json, Record
from wakelog.kernel.events.models import ModelFailed, ModelRequested, ModelResponded
from wakelog.kernel.events.sessions import ContextReset
from wakelog.kernel.log import Log
from wakelog.kernel.loop import Conversation
from wakelog.kernel.models import Message
from wakelog.kernel.prefixes import Prefix
from wakelog.kernel.session import Session


@dataclass(frozen=True)
class Step:
    """One attempt at a model. Its request is the first `kept` messages of the last one, then `added`."""

    session: str
    position: int
    id: str
    model: str
    kept: int
    added: list[Message]
    tools: list[Json] | None
    """None, like `params`, where the request extends the last one."""
    params: Json | None
    verified: bool
    """The request has the hash that was logged with it."""
    reset: str = ""
    """Why it does not extend the last one."""
    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    error: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_micros: int | None = None


class Stepper:
    """An observer for `replay`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.steps: list[Step] = []
        self._sent = 0
        self._reset = ""
        self._whole = True

    def __call__(self, session: Session, record: Record[Any]) -> None:
        event = record.event
        if isinstance(event, ContextReset):
            self._sent, self._reset = 0, event.cause
        elif getattr(event, "purpose", True) or not isinstance(session, Conversation):
            return
        elif isinstance(event, ModelRequested):
            self.steps.append(self._requested(session, record))
        elif isinstance(event, ModelResponded | ModelFailed) and self.steps:
            self.steps[-1] = replace(self.steps[-1], cost_micros=event.cost_micros, **_outcome(event))

    def _requested(self, session: Conversation, record: Record[ModelRequested]) -> Step:
        assert session.binding
        event, kept, messages = record.event, self._sent, session.context.messages
        tools = params = None
        if kept:
            added = messages[kept - 1 :]
        else:
            data = self._log.blob(session.binding.prefix)
            prefix, self._whole = Prefix.load(data), data is not None
            added, tools, params = (
                prefix.request(messages, session.name).messages,
                prefix.tools,
                prefix.params,
            )
        verified = self._whole and event.digest == session.context.digest(session.binding.prefix)
        reset, self._reset, self._sent = self._reset, "", len(messages) + 1
        return Step(
            session.name, record.position, event.id, event.model, kept, added, tools, params, verified, reset
        )


def _outcome(event: ModelResponded | ModelFailed) -> Json:
    if isinstance(event, ModelFailed):
        return {"error": event.error or event.fault}
    return {
        "text": event.text,
        "calls": tuple(zip(event.tools, (call.arguments for call in event.calls), strict=False)),
        "input_tokens": event.input_tokens,
        "output_tokens": event.output_tokens,
    }
