"""What real providers refuse, as pure checks on a request in OpenAI chat form."""

import hashlib
import re

import orjson

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}").fullmatch
SIGNED = "signed00"  # Valid base64, as Gemini's signatures must be.


class Refusal(AssertionError):
    """A real provider would answer 400."""


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def check_request(messages, tools=()):
    """Raise Refusal unless every provider would accept this request."""
    _check_tools(tools)
    require(any(m["role"] == "user" for m in messages), "at least one user message is required")
    require(messages[-1]["role"] != "assistant", "the conversation must not end with an assistant message")
    used, unanswered, signed, previous = set(), set(), [], "system"
    for index, message in enumerate(messages):
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                raise Refusal(f"messages.{index}: this result answers no open call of the message before")
            if not isinstance(content, str):
                raise Refusal(f"messages.{index}: a tool result must be a string")
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            raise Refusal(f"messages.{index}: calls without a result right after them: {sorted(unanswered)}")
        if role != "user" and (role not in ("system", "assistant") or role == "system" != previous):
            raise Refusal(f"messages.{index}: role {role!r} is not allowed here")
        if role == "assistant" and previous == "system":
            raise Refusal(f"messages.{index}: the first turn must be the user's")
        if calls is not None:
            _open_calls(index, calls, used, unanswered)
        if content or not (calls or message.get("images")):
            _check_content(index, content)
        if "thinking_blocks" in message:
            signed.append(index)
        previous = role
    require(not unanswered, f"calls without a result: {sorted(unanswered)}")
    if signed:
        _check_signatures(messages, tools, set(signed))


def check_calls_as_sent(messages):
    """Earlier calls must be well formed on the wire, although a model may have written them badly."""
    for index, message in enumerate(messages):
        for call in message.get("tool_calls", ()):
            require(NAME(call["function"]["name"]), f"messages.{index}: bad tool name in a call")
            try:
                arguments = orjson.loads(call["function"]["arguments"])
            except orjson.JSONDecodeError:
                arguments = None
            require(isinstance(arguments, dict), f"messages.{index}: arguments must be a JSON object")


def sign(messages, tools=()):
    """The signature of reasoning written after these messages: it binds the tools and all earlier text."""
    return SIGNED + hashlib.sha256(b"".join(map(canonical, [list(tools), *messages]))).hexdigest()


def canonical(value):
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _check_tools(tools):
    names = [tool["function"]["name"] for tool in tools]
    for name in names:
        require(NAME(name), f"tools: name {name!r} does not match ^[a-zA-Z0-9_-]{{1,64}}$")
    require(len(set(names)) == len(names), "tools: names must be unique")
    require(len(names) <= 128, "tools: at most 128 are allowed")


def _open_calls(index, calls, used, unanswered):
    if not calls:
        raise Refusal(f"messages.{index}: tool_calls must not be an empty list")
    for call in calls:
        call_id = call["id"]
        if not CALL_ID(call_id):
            raise Refusal(f"messages.{index}: call id {call_id!r} does not match ^[a-zA-Z0-9_-]{{1,40}}$")
        if call_id in used:
            raise Refusal(f"messages.{index}: call id {call_id!r} is used twice")
        used.add(call_id)
        unanswered.add(call_id)


def _check_content(index, content):
    if not content:
        raise Refusal(f"messages.{index}: content must not be empty")
    texts = [content] if isinstance(content, str) else [p["text"] for p in content if p["type"] == "text"]
    for text in texts:
        if not text or text.isspace():
            raise Refusal(f"messages.{index}: text blocks must not be empty or blank")


def _check_signatures(messages, tools, signed):
    """Only signatures made by `sign` can be checked; a script may make up others."""
    digest = hashlib.sha256(canonical(list(tools)))
    for index, message in enumerate(messages):
        for block in message["thinking_blocks"] if index in signed else ():
            signature = block.get("signature") or block.get("data")
            require(signature, f"messages.{index}: a thinking block needs its signature")
            require(
                not signature.startswith(SIGNED) or signature == SIGNED + digest.hexdigest(),
                f"messages.{index}: invalid signature in thinking block: earlier text has changed",
            )
        digest.update(canonical(message))
