"""`POST /v1/hooks/{name}`: verify, commit, then acknowledge (P1). The reply never waits for a model."""

from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from wakelog.adapters.host import Host
from wakelog.adapters.http.guard import limited, problem
from wakelog.adapters.payloads import MAX_PAYLOAD_BYTES
from wakelog.adapters.webhooks.bodies import FORM, is_batch, media_type, payloads_in
from wakelog.adapters.webhooks.hooks import Hook
from wakelog.adapters.webhooks.schemes import SCHEMES, Unproven
from wakelog.kernel.errors import NotFound
from wakelog.kernel.intake import Receipt


def add_route(host: Host, hooks: dict[str, Hook], router: APIRouter) -> None:
    keys = {name: hook.key for name, hook in hooks.items()}

    @router.post("/v1/hooks/{name}", status_code=202, response_model=Receipt | list[Receipt])
    async def deliver(name: str, request: Request) -> Response:
        """Take in a webhook delivery. Its own signature is checked, instead of the token."""
        if (hook := hooks.get(name)) is None:
            raise NotFound("There is no such webhook.")
        request, headers = limited(request, MAX_PAYLOAD_BYTES), request.headers
        try:
            verify = SCHEMES[hook.settings.scheme].verifier(keys[name], headers, host.runtime.clock.now())
            verify(body := await request.body())
        except Unproven as error:
            return problem(401, str(error))
        payloads, from_slack = payloads_in(headers, body), hook.settings.scheme == "slack"
        if from_slack and payloads and isinstance(fields := payloads[0], dict):
            if fields.get("type") == "url_verification":
                return JSONResponse({"challenge": str(fields.get("challenge", ""))})
            fields.pop("token", None)  # Slack's older shared secret, which it still sends.
        host.check_room()
        receipts = await host.runtime.transact(lambda tx: hook.take(tx, headers, body, payloads))
        if from_slack and media_type(headers) == FORM:
            return Response()  # Slack wants a 200 for a command, and shows any body to the person.
        reply: Any = receipts if is_batch(headers, payloads) else receipts[0]
        return Response(orjson.dumps(reply), 202, media_type="application/json")
