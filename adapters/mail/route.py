"""`POST /v1/mail`: a raw mail, from whoever holds the owner's token."""

import orjson
from fastapi import APIRouter, Request, Response

from wakelog.adapters.http.guard import limited
from wakelog.adapters.mail.message import MAX_MAIL_BYTES
from wakelog.adapters.mail.office import Office
from wakelog.kernel.intake import Receipt


def add_mail_route(router: APIRouter, office: Office) -> None:
    body = {"required": True, "content": {"message/rfc822": {}}}

    @router.post("/v1/mail", status_code=202, response_model=Receipt, openapi_extra={"requestBody": body})
    async def post_mail(request: Request, agent: str | None = None) -> Response:
        """Take in the bytes of an .eml file. The reply comes once the mail is on disk."""
        office.host.check_room()
        receipt = await office.receive(await limited(request, MAX_MAIL_BYTES).body(), agent, vouched=True)
        return Response(orjson.dumps(receipt), 202, media_type="application/json")
