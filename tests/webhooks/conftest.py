import hmac
import json
from base64 import b64encode
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.support.scripts import lead, playing
from wakelog.adapters.http.server import build_app

KEY = b"a key of twenty-four bytes"
SECRET = "whsec_" + b64encode(KEY).decode()


def signed(scheme, body, at_s, id, secret=SECRET):
    """The headers that each sender would add, written from its documentation."""

    def mac(prefix, key=None):
        return hmac.digest(key or secret.encode(), prefix.encode() + body, "sha256")

    key = KEY if secret == SECRET else secret.encode()
    return {
        "github": {
            "X-Hub-Signature-256": f"sha256={mac('').hex()}",
            "X-GitHub-Delivery": id,
            "X-GitHub-Event": "issues",
        },
        "stripe": {"Stripe-Signature": f"t={at_s},v1={'0' * 64},v1={mac(f'{at_s}.').hex()},v0=old"},
        "slack": {
            "X-Slack-Signature": f"v0={mac(f'v0:{at_s}:').hex()}",
            "X-Slack-Request-Timestamp": str(at_s),
        },
        "standard": {
            "webhook-id": id,
            "webhook-timestamp": str(at_s),
            "webhook-signature": f"v1a,other v1,{b64encode(mac(f'{id}.{at_s}.', key)).decode()}",
        },
        "token": {"Authorization": f"Bearer {secret}", "Idempotency-Key": id},
    }[scheme]


@pytest.fixture
def open_hook(open_kernel, clock, monkeypatch):
    """Gives an HTTP client, with `kernel`, `model` and `deliver(payload, ...)` on it."""
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    monkeypatch.setenv("WAKELOG_TOKEN", "the-api-token-of-this-test")

    @asynccontextmanager
    async def opened(scheme, *replies, **settings):
        async def deliver(payload, id="d1", headers=None, age_s=0, secret=SECRET, tamper=b""):
            body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            proof = signed(scheme, body, clock.now() // 1000 - age_s, id, secret)
            sent = {"Content-Type": "application/json"} | proof | (headers or {})
            return await http.post("/v1/hooks/hook", content=body + tamper, headers=sent)

        config = {"webhooks": {"hook": {"scheme": scheme, "secret_env": "HOOK_SECRET"} | settings}}
        model = playing(*replies)
        async with open_kernel(lead(model), config=config, clock=clock) as kernel:
            transport = httpx.ASGITransport(build_app(kernel))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
                http.kernel, http.model, http.deliver = kernel, model, deliver
                yield http
                await kernel.idle(patience_s=0)

    return opened
