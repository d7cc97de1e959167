"""The Agent Trajectory Interchange Format, version 1, to and from a dialogue.

A step is a system, user or whole agent turn. Token ids, log probabilities and embedded sub-agents are
not carried over.
"""

from collections import Counter
from datetime import UTC, datetime
from mimetypes import guess_type
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from wakelog.kernel.events.base import Json, moment
from wakelog.kernel.models import Message, Usage
from wakelog.replays.chat import ChatMessage, Lowered
from wakelog.replays.dialogues import Dialogue, Line, image_url, text_of

VERSION = "ATIF-v1.6"
Count = Annotated[int, Field(ge=0, lt=2**40)]


class _Call(BaseModel):
    tool_call_id: str
    function_name: str
    arguments: Json | str | None = None


class _Result(BaseModel):
    source_call_id: str | None = None
    content: str | list[Json] | None = None


class _Observation(BaseModel):
    results: list[_Result] = []


class _Metrics(BaseModel):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    cost_usd: Annotated[float, Field(ge=0, lt=1e9)] | None = None


class _Step(BaseModel):
    source: Annotated[Literal["system", "user", "agent"], Lowered]
    message: str | list[Json] | None = None
    timestamp: Annotated[datetime, Field(ge=datetime(2, 1, 1), lt=datetime(9999, 1, 1))] | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None


class _Agent(BaseModel):
    name: str | None = None
    version: str | None = None
    model_name: str | None = None
    tool_definitions: list[Json] | None = None


class _Trajectory(BaseModel):
    schema_version: str = Field(pattern=r"(?i)^ATIF-v1(\.\d+)*$")
    session_id: str | None = None
    agent: _Agent = _Agent()
    steps: list[_Step]


def is_atif(document: Any) -> bool:
    return isinstance(document, dict) and "schema_version" in document and "steps" in document


def read(document: Json) -> Dialogue:
    """Raises pydantic's ValidationError."""
    trajectory = _Trajectory.model_validate(document)
    agent = trajectory.agent
    lines = [line for step in trajectory.steps for line in _lines(step, agent.model_name or "")]
    details: Json = {"agent": agent.model_dump(exclude={"tool_definitions"}, exclude_none=True)}
    if trajectory.session_id:
        details["session_id"] = trajectory.session_id
    return Dialogue(lines, agent.tool_definitions or [], details)


def write(dialogue: Dialogue, session: str) -> Json:
    steps: list[Json] = []
    caller: Json = {}
    for line in dialogue.lines:
        message = ChatMessage.model_validate(line.message)
        if message.role in ("tool", "function") and steps:
            _observe(caller or steps[-1], message)
        else:
            steps.append(_step(len(steps) + 1, line, message))
            caller = steps[-1] if message.calls else caller if message.role != "assistant" else {}
    agent = {"name": "unknown", "version": "unknown"} | dialogue.details.get("agent", {})
    totals: Counter[str] = Counter()
    for step in steps:
        totals.update({f"total_{name}": value for name, value in step.get("metrics", {}).items()})
    return {
        "schema_version": VERSION,
        "session_id": dialogue.details.get("session_id", session),
        "agent": agent | ({"tool_definitions": dialogue.tools} if dialogue.tools else {}),
        "steps": steps,
        "final_metrics": {
            **{name: round(total, 6) for name, total in totals.items()},
            "total_steps": len(steps),
        },
    }


def _lines(step: _Step, model: str) -> list[Line]:
    when = step.timestamp
    at = round(when.replace(tzinfo=when.tzinfo or UTC).timestamp() * 1000) if when else None
    agent, calls = step.source == "agent", step.tool_calls or []
    message: Message = {"role": "assistant" if agent else step.source, "content": _chat_content(step.message)}
    if step.reasoning_content:
        message["reasoning_content"] = step.reasoning_content
    if calls:
        message["content"] = message["content"] or None
        message["tool_calls"] = [_chat_call(call) for call in calls]
    lines = [Line(message, at, (step.model_name or model) if agent else "", _usage(step.metrics))]
    results = step.observation.results if step.observation else []
    named = {result.source_call_id for result in results}
    unnamed = (call.tool_call_id for call in calls if call.tool_call_id not in named)
    for result in results:
        # Some agents never name the call that a result answers. They give them in order.
        id = result.source_call_id or next(unnamed, None)
        if id or result.content:
            answer = {"role": "tool", "tool_call_id": id} if id else {"role": "user"}
            lines.append(Line(answer | {"content": _chat_content(result.content)}, at))
    return lines


def _chat_call(call: _Call) -> Json:
    given = call.arguments
    arguments = given if isinstance(given, str) else to_json(given or {}).decode()
    function = {"name": call.function_name, "arguments": arguments}
    return {"id": call.tool_call_id, "type": "function", "function": function}


def _chat_content(content: str | list[Json] | None) -> str | list[Json]:
    def converted(part: Json) -> Json:
        if part.get("type") != "image" or not isinstance(source := part.get("source"), dict):
            return part
        return {"type": "image_url", "image_url": {"url": source.get("path")}}

    return [converted(part) for part in content] if isinstance(content, list) else content or ""


def _usage(metrics: _Metrics | None) -> Usage | None:
    if metrics is None:
        return None
    cost = None if metrics.cost_usd is None else round(metrics.cost_usd * 1e6)
    return Usage(
        metrics.prompt_tokens or 0, metrics.completion_tokens or 0, metrics.cached_tokens or 0, 0, cost
    )


def _step(number: int, line: Line, message: ChatMessage) -> Json:
    source = {"assistant": "agent", "system": "system", "developer": "system"}.get(message.role, "user")
    step: Json = {"step_id": number, "source": source, "message": _atif_content(message.content)}
    if line.at is not None:
        step["timestamp"] = moment(line.at).isoformat().replace("+00:00", "Z")
    if source != "agent":
        return step
    calls = [
        {
            "tool_call_id": f"call-{number}-{index}" if call.id is None else str(call.id),
            "function_name": call.function.name,
            "arguments": _arguments(call.function.arguments),
        }
        for index, call in enumerate(message.calls, 1)
    ]
    optional = {
        "model_name": line.model,
        "reasoning_content": line.message.get("reasoning_content"),
        "tool_calls": calls,
        "metrics": _metrics(line.usage) if line.usage else None,
    }
    return step | {name: value for name, value in optional.items() if value}


def _observe(step: Json, message: ChatMessage) -> None:
    result: Json = {"content": _atif_content(message.content)}
    # ATIF lets a result name only a call of its own step.
    if any(call["tool_call_id"] == str(message.tool_call_id) for call in step.get("tool_calls", ())):
        result = {"source_call_id": str(message.tool_call_id)} | result
    step.setdefault("observation", {"results": []})["results"].append(result)


def _arguments(given: str | Json | None) -> Json:
    try:
        arguments = from_json(given, allow_inf_nan=False) if given and isinstance(given, str) else given or {}
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"unreadable": given}


def _metrics(usage: Usage) -> Json:
    cost = {} if usage.cost_micros is None else {"cost_usd": usage.cost_micros / 1e6}
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return tokens | {"cached_tokens": usage.cached_tokens} | cost


def _atif_content(content: str | list[Json] | None) -> str | list[Json]:
    def converted(part: Json) -> Json:
        if not (url := image_url(part)):
            return {"type": "text", "text": text_of([part])}
        return {"type": "image", "source": {"media_type": guess_type(url)[0] or "image/png", "path": url}}

    return [converted(part) for part in content] if isinstance(content, list) else content or ""
