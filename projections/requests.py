"""Any model request, rebuilt from the log (P4)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from wakelog.kernel.errors import NotFound
from wakelog.kernel.events.base import Json, Record
from wakelog.kernel.events.models import ModelRequested
from wakelog.kernel.loop import Conversation
from wakelog.kernel.models import Message
from wakelog.kernel.prefixes import Prefix
from wakelog.kernel.session import Sessions


@dataclass(frozen=True)
class RebuiltRequest:
    session: str
    position: int
    """Of the `model.requested` event, or of the last event if this is the context as it now stands."""
    model: str
    messages: list[Message]
    tools: list[Json]
    params: Json
    verified: bool
    """It has the hash that was logged with the request."""
    erased: list[int]
    """The events whose text is gone from it."""


def rebuild_request(
    records: Iterable[Record[Any]], sessions: Sessions, blob: Callable[[str], bytes | None], sent: bool
) -> RebuiltRequest:
    """From the start of a session's stream: the last request `sent`, or else its present context."""
    records = list(records)
    if sent:
        while records and not isinstance(records[-1].event, ModelRequested):
            records.pop()
    if not records:
        raise NotFound("The session had made no request by then.")
    last = records[-1]
    event = last.event
    if sent and event.purpose:
        messages, params = event.request.get("messages", []), event.request.get("params", {})
        erased = [last.position] if last.erased else []
        return RebuiltRequest(
            last.stream, last.position, event.model, messages, [], params, not erased, erased
        )
    session = sessions.fold(records)
    if not isinstance(session, Conversation):
        raise NotFound(f"Session {last.stream!r} does not talk to a model, so it has no context.")
    erased = [record.position for record in records if record.erased]
    if (binding := session.binding) is None:
        return RebuiltRequest(last.stream, last.position, "", session.context.messages, [], {}, False, erased)
    data = blob(binding.prefix)
    if data is None:
        erased += [r.position for r in records if r.event is binding]
    prefix = Prefix.load(data)
    request = prefix.request(session.context.messages, session.name)
    verified = sent and data is not None and event.digest == session.context.digest(binding.prefix)
    return RebuiltRequest(
        last.stream,
        last.position,
        binding.model,
        request.messages,
        prefix.tools,
        prefix.params,
        verified,
        [] if verified else erased,
    )
