"""A request as one plain text, and tool calls as tags in a plain reply."""

import re

import orjson

from wakelog.kernel.models import Message, ModelRequest, ToolRequest

_OUR_TAG = re.compile(r"<(?=[\s/]{0,16}wakelog-(?:turn|call))", re.IGNORECASE)
_CALL = re.compile(
    r"""^[ \t]*<wakelog-call\s+tool=["']([^"'>\n]*)["']\s*>(.*?)(?:</wakelog-call>|\Z)""",
    re.MULTILINE | re.DOTALL,
)
_NEXT_TURN = re.compile(r"^</?wakelog-turn", re.MULTILINE)
_OWN_TURN = re.compile(r'\A\s*<wakelog-turn role="assistant">')
_EMPTY_FENCE = re.compile(r"^```\w*\n\s*```$", re.MULTILINE)

TOOLS = """You can call the tools below. To call one, start a line like this, with JSON arguments:
<wakelog-call tool="NAME">{"argument": "value"}</wakelog-call>
You may make several calls. Then stop: their results come in the next turns, in the same order.
A reply with no call is your final answer. Use no tools of your own."""
CLOSING = "Write the assistant's next turn, without the turn tags."


def prompt_for(request: ModelRequest) -> str:
    tools = [orjson.dumps(tool["function"]).decode() for tool in request.tools]
    opening = ["\n".join([TOOLS, *map(_as_text, tools)])] if tools else []
    return "\n\n".join([*opening, *map(_turn, request.messages), CLOSING]) + "\n"


def read_reply(output: str) -> tuple[str, list[ToolRequest]]:
    """Turns that it made up after its own are dropped. Bad JSON is the kernel's to answer."""
    own = _NEXT_TURN.split(_OWN_TURN.sub("", output.replace("\r\n", "\n")), maxsplit=1)[0]
    calls = [ToolRequest(name, arguments.strip()) for name, arguments in _CALL.findall(own)]
    return (_EMPTY_FENCE.sub("", _CALL.sub("", own)) if calls else own).strip(), calls


def _turn(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "[image left out]") for part in content)
    lines = [_as_text(content)] if content else []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], _as_text(call["function"]["arguments"])
        lines.append(f'<wakelog-call tool="{name}">{arguments}</wakelog-call>')
    return "\n".join([f'<wakelog-turn role="{message["role"]}">', *lines, "</wakelog-turn>"])


def _as_text(text: str) -> str:
    return _OUR_TAG.sub("&lt;", text)
