"""What every route shares: the token, a limit on the body, and errors as problem+json.

It lives in the route class, not in middleware, so that it also holds inside someone else's app.
"""

import hmac
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.types import Message

from wakelog.kernel.errors import (
    BadInput,
    ConfigError,
    Conflict,
    NotFound,
    Overloaded,
    TooLarge,
    WakelogError,
)

MAX_BODY_BYTES = 100 * 1024 * 1024
STATUSES: dict[type[WakelogError], int] = {
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    BadInput: 422,
    ConfigError: 422,
    Overloaded: 429,
    WakelogError: 503,
}


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    body = {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail.encode(errors="replace").decode(),
    }
    return JSONResponse(body, status, headers, "application/problem+json")


def limited(request: Request, limit_bytes: int) -> Request:
    """The same request, except that reading more than the limit raises TooLarge."""
    error, received = TooLarge(f"The body is over the limit of {limit_bytes:,} bytes."), 0
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit_bytes:
        raise error

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit_bytes:
            raise error
        return message

    return Request(request.scope, receive)


def guarded_route(token: str | None) -> type[APIRoute]:
    """With no token, the route must do its own checking."""
    expected = (token or "").encode()

    def allowed(request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), expected)

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                if token is not None and not allowed(request):
                    return problem(
                        401, "Send the token as Authorization: Bearer.", {"WWW-Authenticate": "Bearer"}
                    )
                try:
                    return await handle(limited(request, MAX_BODY_BYTES))
                except RequestValidationError as error:
                    causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
                    return problem(422, "; ".join(causes))
                except WakelogError as error:
                    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
                    return problem(status, str(error), {"Retry-After": "5"} if status in (429, 503) else None)

            return guarded

    return GuardedRoute
