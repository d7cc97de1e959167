"""Builds messages as the kernel does."""

import copy

from wakelog.kernel.models import ModelRequest

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "additionalProperties": False}
FETCH = {"type": "function", "function": {"name": "fetch", "description": "Fetch.", "parameters": SCHEMA}}


def system(text):
    return {"role": "system", "content": text}


def user(content):
    return {"role": "user", "content": content}


def calling(*ids, name="fetch", arguments="{}"):
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}} for id_ in ids
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, text="found"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def continued(messages, reply):
    """The messages, then the reply, then a result for each of its calls."""
    ids = [f"c{len(messages):04}{index:04}" for index in range(len(reply.calls))]
    calls = [
        {"id": id_, "type": "function", "function": {"name": c.name, "arguments": c.arguments}, **c.extra}
        for id_, c in zip(ids, reply.calls, strict=True)
    ]
    said = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
    return [*messages, {**said, **reply.extra}, *map(result, ids)]


async def ask(model, messages=None, *, tools=(FETCH,), on_text=lambda text: None):
    """One attempt, which must leave its request as it was."""
    request = ModelRequest(messages or [user("Hello")], tools, model.params, "s1")
    before = copy.deepcopy(request)
    try:
        return await model.complete(request, on_text)
    finally:
        assert request == before
