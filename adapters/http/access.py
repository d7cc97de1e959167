"""Who a request is from: a token's holder, or a browser that was paired with a one-time link."""

import hmac
import secrets
from ipaddress import ip_address

from fastapi import Request, Response

from wakelog.adapters.host import Host
from wakelog.adapters.http.tokens import VARIABLES, Role, token_of
from wakelog.kernel.errors import ConfigError

PAIRING_MS = 10 * 60_000
COOKIE_S = 30 * 86_400
BROWSER_HEADER = "x-wakelog"
"""A page on another origin cannot send this without a preflight, which we never answer."""


class Access:
    def __init__(self, host: Host) -> None:
        tokens = {role: token_of(role, host.folder.path) for role in VARIABLES}
        if len(set(tokens.values())) < len(tokens):
            raise ConfigError("The owner's, the read-only and the ingest token must differ.")
        host.runtime.ledger.storable.add_secrets(tokens.values())
        self._tokens = {role: token.encode() for role, token in tokens.items()}
        self._clock = host.runtime.clock
        self._codes: dict[str, int] = {}
        # Cookies ignore ports, so two kernels on one machine need different names.
        self._cookie = f"wakelog-{self._signed('name')[:8]}"

    def role_of(self, request: Request) -> Role | None:
        if authorization := request.headers.get("authorization"):
            scheme, _, given = authorization.partition(" ")
            for role, token in self._tokens.items() if scheme.lower() == "bearer" else ():
                if hmac.compare_digest(given.strip().encode("latin-1"), token):
                    return role
        return "owner" if self._is_paired(request) and _is_from_our_page(request) else None

    def new_code(self) -> str:
        now = self._clock.now()
        self._codes = {code: ends for code, ends in self._codes.items() if ends > now}
        self._codes[code := secrets.token_urlsafe(24)] = now + PAIRING_MS
        return code

    def pair(self, code: str, request: Request, response: Response) -> bool:
        """Spend a code on a cookie. Changing the owner's token unpairs every browser."""
        if self._codes.pop(code, 0) <= self._clock.now():
            return False
        ends = str(self._clock.now() + COOKIE_S * 1000)
        secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        value = f"{ends}.{self._signed(ends)}"
        response.set_cookie(self._cookie, value, COOKIE_S, secure=secure, httponly=True, samesite="lax")
        return True

    def _is_paired(self, request: Request) -> bool:
        ends, _, signature = request.cookies.get(self._cookie, "").partition(".")
        genuine = ends.isdecimal() and hmac.compare_digest(signature.encode(), self._signed(ends).encode())
        return genuine and int(ends) > self._clock.now()

    def _signed(self, text: str) -> str:
        return hmac.new(self._tokens["owner"], text.encode(), "sha256").hexdigest()


def _is_from_our_page(request: Request) -> bool:
    """The browser sends the cookie whoever asks, so a link from elsewhere may only open the front page."""
    ours = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if request.method == "GET":
        return ours or (
            request.headers.get("sec-fetch-dest") == "document" and request.url.path.endswith("/")
        )
    return ours and BROWSER_HEADER in request.headers


def is_our_name(host_header: str, names: frozenset[str]) -> bool:
    """Against DNS rebinding: an address cannot be rebound, and a name must be one that the owner listed."""
    name = host_header.lower()
    name = name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]
    if name in ("127.0.0.1", "localhost") or name in names:
        return True
    try:
        return bool(ip_address(name))
    except ValueError:
        return False
