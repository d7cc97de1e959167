"""Small helpers for scripting models and reading what happened."""

import asyncio

import wakelog
from wakelog.testing import FunctionModel


def playing(*replies, **settings):
    """A model that gives these replies in turn, then "done". An exception is raised, a function is called.

    `model.requests` keeps what it was sent.
    """
    queue = list(replies)

    def script(request):
        model.requests.append(request)
        reply = queue.pop(0) if queue else "done"
        if isinstance(reply, Exception):
            raise reply
        return reply(request) if callable(reply) else reply

    model = FunctionModel(script, **settings)
    model.requests = []
    return model


def lead(model, *tools, **settings):
    return wakelog.Agent("lead", model=model, tools=tools, **settings)


def tool_results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def text_of(request):
    return "\n".join(str(message["content"]) for message in request.messages)


async def logged(kernel, type=None, session=None):
    return (await kernel.events(session, type=type, limit=10**6)).items


async def until(condition, timeout_s=20):
    """Wait for a sync or async function to return something true, and give that."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.005)
