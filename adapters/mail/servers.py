"""Where a mail server is and how to log in. Off this machine, nothing is said before TLS is verified."""

import ipaddress
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PORTS = {"smtp": 587, "smtps": 465, "imap": 143, "imaps": 993}


@dataclass(frozen=True, kw_only=True)
class Server:
    host: str
    port: int
    implicit_tls: bool
    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    """An OAuth2 access token, used instead of the password."""
    ca_file: Path | None = None

    @classmethod
    def from_url(
        cls, url: str, *, password: str = "", token: str = "", ca_file: Path | None = None
    ) -> "Server":
        """Read `smtps://user@host:port`, or the same with smtp, imaps or imap. Errors never repeat it."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise ValueError("the mail server's URL has a malformed host or port") from None
        if parts.scheme not in _PORTS or not parts.hostname:
            raise ValueError(
                "a mail server's URL reads smtps://user@host, or has smtp, imaps or imap in front"
            )
        if parts.password is not None:
            raise ValueError("take the password out of the mail server's URL, and name it in password_env")
        if (password or token) and not parts.username:
            raise ValueError(f"a log-in needs a user name, as in {parts.scheme}://user@{parts.hostname}")
        if ca_file and not ca_file.is_file():
            raise ValueError(f"the CA file {ca_file} does not exist")
        return cls(
            host=parts.hostname,
            port=port or _PORTS[parts.scheme],
            implicit_tls=parts.scheme.endswith("s"),
            user=unquote(parts.username or ""),
            password=password,
            token=token,
            ca_file=ca_file,
        )

    @property
    def demands_tls(self) -> bool:
        """False only for smtp:// and imap:// on loopback with no CA file."""
        try:
            loopback = ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            loopback = self.host == "localhost"
        return self.implicit_tls or self.ca_file is not None or not loopback

    def tls_context(self) -> ssl.SSLContext:
        if self.demands_tls:
            return ssl.create_default_context(cafile=self.ca_file)
        # Plain text would do here, so a local server's self-signed certificate does too.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
