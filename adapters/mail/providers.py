"""Settings of the common mail providers, for writing a first configuration."""

from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from wakelog.adapters.mail.authentication import MICROSOFT


@dataclass(frozen=True, kw_only=True)
class Provider:
    smtp: str
    imap: str
    authserv_id: str
    domains: tuple[str, ...] = ()
    files_sent_mail: bool = False
    """Whether its SMTP server puts a copy in the Sent folder, so that we must not."""
    token_url: str = ""
    """Where it needs OAuth2. Otherwise it takes an app password."""

    def urls(self, address: str) -> tuple[str, str]:
        """The SMTP and IMAP URLs of the mailbox with this address."""
        user = quote(address, safe="")
        return self.smtp.replace("//", f"//{user}@"), self.imap.replace("//", f"//{user}@")


PROVIDERS = {
    "gmail": Provider(
        smtp="smtps://smtp.gmail.com",
        imap="imaps://imap.gmail.com",
        authserv_id="mx.google.com",
        domains=("gmail.com", "googlemail.com"),
        files_sent_mail=True,
    ),
    "microsoft365": Provider(
        smtp="smtp://smtp.office365.com:587",
        imap="imaps://outlook.office365.com",
        authserv_id=MICROSOFT,
        files_sent_mail=True,
        token_url="https://login.microsoftonline.com/organizations/oauth2/v2.0/token",
    ),
    "outlook": Provider(
        smtp="smtp://smtp-mail.outlook.com:587",
        imap="imaps://outlook.office365.com",
        authserv_id=MICROSOFT,
        domains=("outlook.com", "hotmail.com", "live.com", "msn.com"),
        files_sent_mail=True,
        token_url="https://login.microsoftonline.com/consumers/oauth2/v2.0/token",
    ),
    "fastmail": Provider(
        smtp="smtps://smtp.fastmail.com",
        imap="imaps://imap.fastmail.com",
        authserv_id="*.messagingengine.com",
        domains=("fastmail.com", "fastmail.fm"),
    ),
    "icloud": Provider(
        smtp="smtp://smtp.mail.me.com:587",
        imap="imaps://imap.mail.me.com",
        authserv_id="*.icloud.com",
        domains=("icloud.com", "me.com", "mac.com"),
    ),
    "yahoo": Provider(
        smtp="smtps://smtp.mail.yahoo.com",
        imap="imaps://imap.mail.yahoo.com",
        authserv_id="*.yahoo.com",
        domains=("yahoo.com", "ymail.com"),
    ),
}


def provider_at(host: str) -> Provider | None:
    """The provider that runs this SMTP or IMAP server."""
    known = ((p, urlsplit(url).hostname) for p in PROVIDERS.values() for url in (p.smtp, p.imap))
    return next((provider for provider, name in known if name == host), None)


def provider_of(address: str) -> Provider | None:
    domain = address.rpartition("@")[2].lower()
    return next((provider for provider in PROVIDERS.values() if domain in provider.domains), None)
