"""The HTTP API: a route for each operation, plus taking inputs and streaming text."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, ValidationError

from wakelog.adapters.http.guard import guarded_route, limited
from wakelog.adapters.http.tokens import owner_token
from wakelog.adapters.operations.catalogue import Entry, catalogue
from wakelog.adapters.operations.running import Running
from wakelog.adapters.payloads import MAX_PAYLOAD_BYTES, is_cloud_event, parse_json, unbatched
from wakelog.adapters.webhooks.bodies import is_batch, payloads_in, says_cloud_event
from wakelog.kernel.errors import BadInput
from wakelog.kernel.intake import Receipt
from wakelog.kernel.tools import explain


class NewMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    text: str
    agent: str | None = None
    session: str | None = None
    id: str | None = None
    urgent: bool = False


def build_router(kernel: Running) -> APIRouter:
    api = APIRouter(route_class=guarded_route(owner_token(kernel.host.folder.path)))
    body = {"required": True, "content": {"application/json": {"schema": NewMessage.model_json_schema()}}}

    @api.post("/v1/events", status_code=202, response_model=Receipt, openapi_extra={"requestBody": body})
    async def post_event(request: Request) -> Response:
        """Take in the owner's message, or CloudEvents. The reply comes once it is on disk."""
        body, headers = await limited(request, MAX_PAYLOAD_BYTES).body(), request.headers
        payloads = payloads_in(headers, body) if says_cloud_event(headers) else unbatched(parse_json(body))
        receipt: Receipt | list[Receipt]
        if all(map(is_cloud_event, payloads)):
            agent, session = request.query_params.get("agent"), request.query_params.get("session")
            receipts = await asyncio.gather(*(kernel.submit(agent, p, session=session) for p in payloads))
            receipt = receipts if is_batch(headers, payloads) else receipts[0]
        else:
            try:
                new = NewMessage.model_validate(payloads[0])
            except ValidationError as error:
                raise BadInput(f"Send {{text}} or a CloudEvent. {explain(error)}") from None
            receipt = await kernel.submit(
                new.agent, new.text, id=new.id, session=new.session, urgent=new.urgent
            )
        return Response(orjson.dumps(receipt), 202, media_type="application/json")

    @api.get("/v1/sessions/{session:path}/text", response_class=StreamingResponse)
    async def text(session: str) -> StreamingResponse:
        """Server-sent events with the model's text as it is written. None of it is in the log yet."""
        return StreamingResponse(_text_events(kernel, session), media_type="text/event-stream")

    for entry in catalogue(type(kernel)):
        _add_operation(api, kernel, entry)

    public = APIRouter(route_class=guarded_route(None))

    @public.get("/healthz")
    async def health() -> dict[str, bool]:
        return {"ok": True}

    for add_routes in kernel.host.routes:
        add_routes(public)
    router = APIRouter()
    router.include_router(api)
    router.include_router(public)
    return router


def _add_operation(router: APIRouter, kernel: Running, entry: Entry) -> None:
    method = entry.bound(kernel)

    async def endpoint(**arguments: Any) -> Response:
        result = await method(**dict(arguments.pop("body", None) or ()), **arguments)
        return Response(entry.result.dump_json(result), media_type="application/json")

    keyword = inspect.Parameter.KEYWORD_ONLY
    in_url = [p for p in entry.parameters if entry.method == "GET" or p.name in entry.path_parameters]
    parameters = [parameter.replace(kind=keyword) for parameter in in_url]
    if in_body := [parameter for parameter in entry.parameters if parameter not in in_url]:
        optional = all(parameter.default is not parameter.empty for parameter in in_body)
        default = None if optional else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter("body", keyword, annotation=entry.model_of(in_body), default=default)
        )
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    router.add_api_route(
        entry.path,
        endpoint,
        methods=[entry.method],
        name=entry.name,
        operation_id=entry.name,
        description=entry.help,
        response_model=None if entry.returns is type(None) else entry.returns,
    )


async def _text_events(kernel: Running, session: str) -> AsyncIterator[bytes]:
    pieces: asyncio.Queue[str] = asyncio.Queue(10_000)

    def hear(piece: str) -> None:
        if not pieces.full():
            pieces.put_nowait(piece)

    with kernel.watching(session, hear):
        yield b": listening\n\n"
        while True:
            yield b"data: %b\n\n" % kernel.host.runtime.ledger.storable.dumps(await pieces.get())
