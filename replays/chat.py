"""OpenAI chat messages, to and from a dialogue. Messages are checked, and kept exactly as they are."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, model_validator

from wakelog.kernel.events.base import Json
from wakelog.kernel.models import Message
from wakelog.replays.dialogues import Dialogue, Line

LIST_KEYS = ("messages", "traj")
Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Function(BaseModel):
    name: str
    arguments: str | Json | None = None


class Call(BaseModel):
    id: str | int | None = None
    function: Function


class ChatMessage(BaseModel):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool", "function"], Lowered]
    content: str | list[Json] | None = None
    tool_calls: list[Call] | None = None
    function_call: Function | None = None
    tool_call_id: str | int | None = None

    @model_validator(mode="after")
    def _not_another_format(self) -> "ChatMessage":
        """Reading these as plain text would silently lose every call."""
        parts = self.content if isinstance(self.content, list) else []
        if any(part.get("type") in ("tool_use", "tool_result") for part in parts):
            raise ValueError("this is Anthropic's form of a call. Convert the file to OpenAI chat messages")
        return self

    @property
    def calls(self) -> list[Call]:
        return self.tool_calls or ([Call(function=self.function_call)] if self.function_call else [])


class _Chat(BaseModel):
    messages: list[ChatMessage]
    tools: list[Json] | None = None


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def read(messages: list[Message], tools: Any = None) -> Dialogue:
    """Raises pydantic's ValidationError."""
    checked = _Chat.model_validate({"messages": messages, "tools": tools})
    return Dialogue([Line(message) for message in messages], checked.tools or [])


def write(dialogue: Dialogue) -> Json:
    tools = {"tools": dialogue.tools} if dialogue.tools else {}
    return {"messages": [line.message for line in dialogue.lines], **tools}
