"""The one place where values become storable JSON and lose configured secrets."""

import re
from collections.abc import Iterable
from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from wakelog.kernel.errors import TooLarge

MAX_NESTING = 64
MIN_SECRET_CHARS = 8
"""Removing a shorter secret would damage ordinary words."""
REDACTED = "[secret]"

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Storable:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self.add_secrets(secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        plain = {secret for secret in secrets if len(secret) >= MIN_SECRET_CHARS}
        # Tool arguments are JSON inside a string, where a secret appears escaped.
        self._secrets = sorted({*self._secrets, *plain, *map(_escaped, plain)}, key=len, reverse=True)
        self._suspects = [b"\\u0000", *(_escaped(secret).encode() for secret in self._secrets)]

    def dumps(self, value: Any) -> bytes:
        try:
            data = orjson.dumps(value, default=_plain)
            for suspect in self._suspects:
                if suspect in data:
                    break
            else:
                return data
        except orjson.JSONEncodeError:
            pass
        return orjson.dumps(self._clean(value, 0))

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)

    def _clean(self, value: Any, depth: int) -> Any:
        if depth > 2 * MAX_NESTING:
            raise TooLarge(f"The value is nested more than {MAX_NESTING} deep.")
        match value:
            case str():
                return self.text(value)
            case None | bool() | float():
                return value
            case int():
                return orjson.Fragment(str(int(value)))
            case dict():
                return {self.text(str(key)): self._clean(item, depth + 1) for key, item in value.items()}
            case list() | tuple():
                return [self._clean(item, depth + 1) for item in value]
        if fields := getattr(value, "__dataclass_fields__", None):
            return self._clean({name: getattr(value, name) for name in fields}, depth)
        return self._clean(_plain(value), depth + 1)


def check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list | tuple)]
        if not level:
            return
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    raise TooLarge(f"The value is nested more than {MAX_NESTING} deep.")


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _escaped(text: str) -> str:
    return orjson.dumps(_UNSTORABLE.sub("\ufffd", text))[1:-1].decode()
