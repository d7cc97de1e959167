"""Format 1: how a record becomes a row, and how rows are chained.

    state   = hash (32) | at (8) | cause (8) | decided (1) | size of facts (4) | facts | tail
    tail    = nothing | "j" salt JSON | "z" salt zstd(JSON) | "-" digest      (the last is erased)
    digest  = SHA-256 of the tail as first written
    hash    = SHA-256 of the previous hash, position, stream, topic, header, facts and digest

The hash covers stored bytes, never a re-serialisation, and covers content only through its salted
digest. So content can be blanked while the chain holds, and a blank cannot be guessed back.
"""

import os
import threading
from functools import cache
from hashlib import sha256
from struct import Struct
from struct import error as StructError
from typing import Any

import orjson
import zstandard
from pydantic_core import from_json

from wakelog.kernel.errors import UnreadableLog
from wakelog.kernel.events.base import EVENT_TYPES, Event, Record
from wakelog.kernel.ports import Row
from wakelog.kernel.storable import Storable

GENESIS = bytes(32)

_HEADER = Struct(">qq?I")
_FACTS_AT = 32 + _HEADER.size
_SALT_BYTES = 16
_COMPRESS_FROM_BYTES = 512
_JSON, _ZSTD, _BLANK = b"jz-"
_FACTS = Storable()


class _Unzip(threading.local):
    """A decompressor takes longer to make than to use, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress


_unzip = _Unzip()


class Encoder:
    """Not thread-safe: it belongs to the writer."""

    def __init__(self, storable: Storable) -> None:
        self._storable = storable
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def encode(self, record: Record[Event], previous: bytes) -> Row:
        """Also swaps in the event as it will be read back, so that memory never differs from disk."""
        kind = type(record.event)
        topic, content_fields, defaults = _shape(kind)
        values = record.event.__dict__
        facts: dict[str, Any] = {}
        content: dict[str, Any] = {}
        for name, default in defaults:
            if (value := values[name]) != default:
                (content if name in content_fields else facts)[name] = value
        facts_json = _FACTS.dumps(facts)
        content_json = tail = digest = b""
        if content:
            content_json = self._storable.dumps(content)
            if len(content_json) < _COMPRESS_FROM_BYTES:
                tail = b"j" + os.urandom(_SALT_BYTES) + content_json
            else:
                tail = b"z" + os.urandom(_SALT_BYTES) + self._compress(content_json)
            digest = sha256(tail).digest()
        record.event = kind.__pydantic_validator__.validate_json(_joined(facts_json, content_json))
        body = _HEADER.pack(record.at, record.cause, record.decided, len(facts_json)) + facts_json
        link = _link(previous, record.position, record.stream, topic, body, digest)
        return record.stream, record.position, topic, link + body + tail


def decode(row: Row) -> Record[Any]:
    stream, position, topic, state = row
    kind, version = kind_of(topic, position)
    try:
        at, cause, decided, size = _HEADER.unpack_from(state, 32)
        end = _FACTS_AT + size
        data = state[_FACTS_AT:end]
        form = state[end] if len(state) > end else None
        if form == _JSON:
            data = _joined(data, state[end + 1 + _SALT_BYTES :])
        elif form == _ZSTD:
            data = _joined(data, _unzip.decompress(state[end + 1 + _SALT_BYTES :]))
        if version < kind.version:
            data = _upcast(kind, version, data)
        event = kind.__pydantic_validator__.validate_json(data)
    except (ValueError, TypeError, StructError, zstandard.ZstdError) as error:
        raise UnreadableLog(f"Event {position} ({topic}) is damaged. Run `wakelog verify`.") from error
    return Record(position, stream, at, cause, decided, form == _BLANK, event)


def kind_of(topic: str, position: int) -> tuple[type[Event], int]:
    if kind := EVENT_TYPES.get(topic):
        return kind, 1
    name, _, version = topic.partition("/")
    if name in EVENT_TYPES and version in map(str, range(1, EVENT_TYPES[name].version + 1)):
        return EVENT_TYPES[name], int(version)
    raise UnreadableLog(
        f"Event {position} has the unknown type {topic!r}. A newer Wakelog may have written it: upgrade."
    )


def stored_hash(row: Row) -> bytes:
    return row[3][:32]


def true_hash(row: Row, previous: bytes) -> tuple[bytes, bool]:
    """What the row's hash has to be, and whether its content is blank."""
    stream, position, topic, state = row
    end = _end_of_facts(state)
    digest = state[end:]
    if blank := digest[:1] == b"-" and len(digest) == 33:
        digest = digest[1:]
    elif digest:
        digest = sha256(digest).digest()
    return _link(previous, position, stream, topic, state[32:end], digest), blank


def blanked(row: Row) -> Row:
    """The same row with its content gone and its hash intact."""
    stream, position, topic, state = row
    end = _end_of_facts(state)
    if len(state) == end or state[end] == _BLANK:
        return row
    return stream, position, topic, state[:end] + b"-" + sha256(state[end:]).digest()


def _end_of_facts(state: bytes) -> int:
    return _FACTS_AT + int.from_bytes(state[_FACTS_AT - 4 : _FACTS_AT])


def _link(previous: bytes, position: int, stream: str, topic: str, body: bytes, digest: bytes) -> bytes:
    return sha256(previous + f"{position}\0{stream}\0{topic}\0".encode() + body + digest).digest()


def _joined(facts: bytes, content: bytes) -> bytes:
    if not content or len(facts) == 2:
        return content or facts
    return facts[:-1] + b"," + content[1:]


def _upcast(kind: type[Event], version: int, data: bytes) -> bytes:
    fields = from_json(data)
    for old in range(version, kind.version):
        fields = kind.upcast(old, fields)
    return orjson.dumps(fields)


@cache
def _shape(kind: type[Event]) -> tuple[str, frozenset[str], tuple[tuple[str, Any], ...]]:
    fields = kind.model_fields
    topic = kind.type if kind.version == 1 else f"{kind.type}/{kind.version}"
    content = frozenset(name for name, field in fields.items() if "content" in field.metadata)
    return (
        topic,
        content,
        tuple((name, field.get_default(call_default_factory=True)) for name, field in fields.items()),
    )
