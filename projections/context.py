"""The context: the messages after the prefix, append-only between resets (P4, P5).

It is made of numbered *turns*. A turn is legal on its own (a step holds a reply and all its results),
so every cut between turns is legal. How a reset changes the turns is part of the format; when to ask
for one is not.
"""

from hashlib import sha256
from typing import NamedTuple

import orjson

from wakelog.kernel.events.base import Record
from wakelog.kernel.events.sessions import AgentBound, ContextReset
from wakelog.kernel.fences import ERASED, noted
from wakelog.kernel.masks import is_hidden
from wakelog.kernel.models import Message

BYTES_PER_TOKEN = 3
"""Low for prose, so that a reset comes early. A provider's overflow error covers the rest."""
IMAGE_BYTES = 5000
"""What an image counts as, whatever its size on disk."""


class Turn(NamedTuple):
    number: int
    position: int
    messages: list[Message]


class Transcript:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.size_bytes = 0
        self._hash = sha256()
        self._shown: list[Turn] = []
        self._journal: list[Turn | Record[ContextReset]] = []
        """Everything that ever shaped it, for a rollback to fold again."""

    @property
    def turns(self) -> list[list[Message]]:
        return [turn.messages for turn in self._shown]

    def digest(self, prefix: str) -> str:
        return sha256(prefix.encode() + self._hash.digest()).hexdigest()[:24]

    def add(self, position: int, turn: list[Message], extras: list[Message] | None = None) -> None:
        entry = Turn(len(self._journal), position, turn)
        self._journal.append(entry)
        self._shown.append(entry)
        self._extend(extras or turn)

    def reset(self, record: Record[ContextReset]) -> None:
        if (masked := record.event.masked) is None:
            self._journal.append(record)
            self._shown = _compacted(self._shown, record)
        else:
            self._shown = []
            for entry in self._journal:
                if is_hidden(masked, entry.position):
                    continue
                if isinstance(entry, Turn):
                    self._shown.append(entry)
                else:
                    self._shown = _compacted(self._shown, entry)
        self.messages, self.size_bytes, self._hash = [], 0, sha256()
        for turn in self._shown:
            self._extend(turn.messages)

    def shrink(self, binding: AgentBound, overflowed: bool, task: str) -> ContextReset | None:
        room = binding.window_tokens * BYTES_PER_TOKEN - binding.prefix_bytes
        if not self._shown or (self.size_bytes <= room and not overflowed):
            return None
        # Halve it, so that resets stay rare and the cache pays in between.
        target = max(min(room, self.size_bytes) // 2, 1000)
        kept, size = self._shown[-1], _size(self._shown[-1].messages)
        for turn in reversed(self._shown[:-1]):
            if turn.number < 0 or size + (more := _size(turn.messages)) > target:
                break
            kept, size = turn, size + more
        summary = f"Earlier turns were dropped to make room. The latest request was:\n{task[: target // 4]}"
        return ContextReset(
            cause="overflow" if overflowed else "window full",
            keep_from=kept.number,
            clip_chars=max(target // (2 * len(kept.messages)), 100) if size > target else 0,
            summary=noted("earlier turns", summary),
        )

    def _extend(self, messages: list[Message]) -> None:
        for message in messages:
            data = orjson.dumps(message)
            self._hash.update(data)
            self.size_bytes += _size([message]) if type(message.get("content")) is list else len(data)
        self.messages += messages


def _size(messages: list[Message]) -> int:
    size = 0
    for message in messages:
        if isinstance(parts := message.get("content"), list):
            size += sum(IMAGE_BYTES if "image_url" in part else len(orjson.dumps(part)) for part in parts)
        else:
            size += len(orjson.dumps(message))
    return size


def _compacted(turns: list[Turn], record: Record[ContextReset]) -> list[Turn]:
    reset = record.event
    if reset.keep_from:
        turns = [turn for turn in turns if turn.number >= reset.keep_from]
    if reset.clip_chars:
        turns = [
            turn._replace(messages=[_clipped(m, reset.clip_chars) for m in turn.messages]) for turn in turns
        ]
    if reset.keep_from and (summary := ERASED if record.erased else reset.summary):
        turns = [Turn(-1, record.position, [{"role": "user", "content": summary}]), *turns]
    return turns


def _clipped(message: Message, chars: int) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        content = "\n".join(part.get("text", "[image left out]") for part in content)
    if content and len(content) > chars:
        content = f"{content[:chars]}\n[cut to make room]"
        if content.count("<wakelog-untrusted") > content.count("</wakelog-untrusted"):
            content += "\n</wakelog-untrusted>"
    clipped = message | {"content": content}
    if calls := message.get("tool_calls"):
        clipped["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": "{}"}}
            if len(call["function"]["arguments"]) > chars
            else call
            for call in calls
        ]
    return clipped
