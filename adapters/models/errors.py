"""Sorts a failed attempt by what the kernel should do next, and by whether it may have cost money."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz

import httpx

from wakelog.kernel.models import Fault, ModelError

MAX_MESSAGE_CHARS = 1000
MAX_RETRY_AFTER_S = 3600
_WORK_MAY_HAVE_GONE_ON = {408, 502, 504, 520, 524}
"""A time-out or a gateway's error says nothing of the provider behind it."""
_WORTH_RETRYING = {408, 409, 425, 429}
_OVERFLOW = re.compile(
    r"ContextWindowExceeded|context[ _](length|window|size|limit)|(prompt|input) is too long"
    r"|maximum (prompt length|number of tokens)",
    re.I,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)


def model_error(model: str, error: Exception, *, answering: bool, api_key: str | None) -> ModelError:
    """`answering` says that the provider had already accepted the request."""
    causes = list(_causes(error))
    text = str(error).partition("\nTraceback")[0].strip() or type(error).__name__
    if api_key:
        text = text.replace(api_key, "[key]")
    message = f"{model}: {text[:MAX_MESSAGE_CHARS]}"
    if any(isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) for cause in causes):
        return ModelError(f"{message} (cannot connect)", "transient", billed=answering)
    if any(isinstance(cause, httpx.TransportError) for cause in causes):
        return ModelError(message, "transient", billed=True)
    status = getattr(error, "status_code", None)
    if not isinstance(status, int):
        return ModelError(message, "transient", billed=True)
    response = _response(causes)
    if response is not None:
        status = response.status_code
    refused = (response is not None or status < 500) and status not in _WORK_MAY_HAVE_GONE_ON
    return ModelError(
        message,
        _fault(status, text),
        billed=answering or not refused,
        retry_after_s=_retry_after_s(response.headers) if response is not None else 0,
    )


def _fault(status: int, text: str) -> Fault:
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return "overflow"
    if (status >= 500 or status in _WORTH_RETRYING) and not _OUT_OF_CREDIT.search(text):
        return "transient"
    return "fatal"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _response(causes: list[BaseException]) -> httpx.Response | None:
    """The provider's own answer: litellm's exceptions carry made-up statuses and responses."""
    return next((cause.response for cause in causes if isinstance(cause, httpx.HTTPStatusError)), None)


def _retry_after_s(headers: Mapping[str, str]) -> float:
    precise = headers.get("retry-after-ms")  # OpenAI's own client prefers it.
    value = precise or headers.get("retry-after", "0")
    try:
        seconds = float(value) / (1000 if precise else 1)
    except ValueError:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else 0
    return 0 if math.isnan(seconds) else min(max(seconds, 0), MAX_RETRY_AFTER_S)
