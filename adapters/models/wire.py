"""Turns the kernel's messages into what is sent.

The kernel's messages are never changed. Each is converted on its own and always in the same way, so
a request still extends the one before it. Nothing that a model or a sender wrote can make a provider
refuse the rest of the session.
"""

import re
from collections import OrderedDict
from collections.abc import Sequence

import orjson

from wakelog.kernel.models import Json, Message

REMEMBERED_SESSIONS = 256
_READABLE_IMAGES = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Wire:
    """Remembers recent sessions' last requests, so that a step converts only its new messages."""

    def __init__(self, *, supports_images: bool) -> None:
        self._supports_images = supports_images
        self._last: OrderedDict[str, tuple[list[Message], list[Message]]] = OrderedDict()

    def messages(self, session: str, messages: list[Message]) -> list[Message]:
        seen, sent = self._last.pop(session, ([], []))
        if messages[: len(seen)] != seen:
            seen, sent = [], []
        new = messages[len(seen) :]
        seen += new
        sent += map(self._message, new)
        self._last[session] = seen, sent
        if len(self._last) > REMEMBERED_SESSIONS:
            self._last.popitem(last=False)
        return sent.copy()

    def _message(self, message: Message) -> Message:
        sent, content = dict(message), message.get("content")
        if isinstance(content, list):
            sent["content"] = [self._part(part) for part in content]
        elif message["role"] == "assistant" and not (content or "").strip():
            sent["content"] = None if message.get("tool_calls") or message.get("images") else "(no reply)"
        if calls := message.get("tool_calls"):
            sent["tool_calls"] = [_well_formed(call) for call in calls]
        return sent

    def _part(self, part: Json) -> Json:
        if part["type"] != "image_url":
            return dict(part)
        if not self._supports_images:
            return {"type": "text", "text": "[An image was left out: this model cannot see images.]"}
        if not part["image_url"]["url"].startswith(_READABLE_IMAGES):  # litellm would fetch a link.
            return {
                "type": "text",
                "text": "[An image was left out: it is no inline PNG, JPEG, GIF or WebP.]",
            }
        return {**part, "image_url": dict(part["image_url"])}


def _well_formed(call: Json) -> Json:
    """Providers refuse a history with a bad name or broken arguments, even of their own making."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    try:
        is_object = isinstance(orjson.loads(arguments), dict)
    except orjson.JSONDecodeError:
        is_object = False
    if not is_object:
        arguments = orjson.dumps({"invalid_arguments": arguments} if arguments else {}).decode()
    return {**call, "function": {"name": _NOT_IN_A_NAME.sub("_", name)[:64] or "_", "arguments": arguments}}


def with_cache_markers(
    messages: list[Message], tools: Sequence[Json], lifetime: str
) -> tuple[list[Message], list[Json]]:
    """At most four markers: both ends of the shared prefix, and the last two requests' ends.

    A marker finds an earlier entry only within 20 blocks, and a step with many calls adds more than
    that. So the place where the previous request ended is marked again.
    """
    marker = {"type": "ephemeral"} if lifetime == "5m" else {"type": "ephemeral", "ttl": lifetime}
    messages, tools, end = messages.copy(), list(tools), len(messages) - 1
    prefix_length = next((i for i, message in enumerate(messages) if message["role"] != "system"), 0)
    last_reply = next((i for i in range(end, 0, -1) if messages[i]["role"] == "assistant"), 0)
    for index in {min(0, prefix_length - 1), prefix_length - 1, last_reply - 1, end} - {-1}:
        messages[index] = _marked(messages[index], marker)
    if tools and not prefix_length:
        tools[-1] = {**tools[-1], "cache_control": marker}
    return messages, tools


def _marked(message: Message, marker: Json) -> Message:
    if isinstance(parts := message.get("content"), list):
        return {**message, "content": [*parts[:-1], {**parts[-1], "cache_control": marker}]}
    return {**message, "cache_control": marker}
