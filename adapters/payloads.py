"""JSON from outside, as an input: from a file, the API or a webhook."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from wakelog.adapters.host import Host
from wakelog.kernel.errors import BadInput, TooLarge
from wakelog.kernel.events.sessions import WebhookReceived
from wakelog.kernel.excerpts import PAGE_CHARS, excerpt
from wakelog.kernel.fences import fenced
from wakelog.kernel.intake import Receipt, input_token, receive
from wakelog.kernel.storable import check_nesting
from wakelog.kernel.transaction import Transaction

MAX_PAYLOAD_BYTES = 25 * 1024 * 1024


def install(host: Host) -> None:
    async def read_file(name: str, data: bytes, agent: str | None) -> Sequence[Receipt]:
        body = parse_json(data)
        batch = body if isinstance(body, list) and body and all(map(is_cloud_event, body)) else [body]

        def take(tx: Transaction, payload: Any) -> Receipt:
            # A file has no delivery id, so its content is what makes it the same file.
            id = "" if is_cloud_event(payload) else tx.log.token(tx.storable.dumps(payload))
            return receive_payload(tx, host.agent_name(agent, payload), payload, source="file", id=id)

        return await host.runtime.transact(lambda tx: [take(tx, payload) for payload in batch])

    host.file_readers[".json"] = read_file


def parse_json(data: bytes) -> Any:
    if len(data) > MAX_PAYLOAD_BYTES:
        raise TooLarge(f"The JSON has {len(data):,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}.")
    try:
        return from_json(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput("The JSON is not UTF-8. Save it with that encoding.") from None
    except ValueError as error:
        raise BadInput(f"This is not JSON: {error}.") from None


def is_cloud_event(payload: Any) -> bool:
    return isinstance(payload, dict) and {"specversion", "id", "source", "type"} <= payload.keys()


def receive_payload(
    tx: Transaction,
    agent: str,
    payload: Any,
    *,
    source: str,
    id: str = "",
    session: str | None = None,
    name: str = "",
    **more: Any,
) -> Receipt:
    """`source` is our own name for where it came from. `more` sets other fields of the event."""
    scope = source
    if not id and is_cloud_event(payload):
        scope, id, name = f"cloudevent {payload['source']}", str(payload["id"]), str(payload["type"])

    def make() -> WebhookReceived:
        check_nesting(payload)
        text = tx.storable.dumps(payload).decode()
        if len(text) > MAX_PAYLOAD_BYTES:
            raise TooLarge(f"The payload is over the limit of {MAX_PAYLOAD_BYTES:,} bytes.")
        shown, blobs = excerpt(tx, text, PAGE_CHARS)
        return WebhookReceived(
            source=source,
            id=id,
            name=name,
            untrusted=True,
            payload=None if blobs else payload,
            blobs=blobs,
            prompt=fenced(f"{source} {name}", shown),
            **more,
        )

    token = input_token(tx, scope, id) if id else ""
    return receive(tx, agent, session or f"event-{tx.position + 1}", token, make)
