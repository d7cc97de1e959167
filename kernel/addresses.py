"""Where a call would carry data, and which addresses the owner named. Both take linear time."""

import re
from collections.abc import Iterator
from typing import Any

from wakelog.kernel.events.sessions import Input

_URL_PARAMETERS = {"url", "urls", "uri", "link", "links", "host", "hosts", "hostname", "domain", "endpoint"}
_BARE_URL = re.compile(r"(?://)?(?:[\w-]++\.)++(?:[^\W\d_]{2,}+|\d++)(?::\d++)?[/?]")
_WORD = re.compile(r"""[^\s<>()\[\],;"“”„`*]+""")
_LIKE_AN_ADDRESS = re.compile(r"[@/#+.\d]")
_FOREIGN_FROM_HERE = re.compile(
    r"^[-_ *]*+(?:(?:begin )?forwarded message|original message|továbbított (?:üzenet|levél)|eredeti üzenet"
    r"|(?:from|feladó|von|de)\*? ?:)"
    r"|^(?:on|am|le|el) [^\n]{0,200}\n?(?:wrote|schrieb|a écrit|escribió)\b[^\n:]{0,120}:$"
    r"|\b(?:wrote|writes|says|said|reads|írta|schrieb|a écrit|escribió)\b[^\n:]{0,120}:(?!/)",
    re.IGNORECASE | re.MULTILINE,
)
_QUOTED = re.compile(
    r"<wakelog-untrusted.*?(?:</wakelog-untrusted>|\Z)|```.*?(?:```|\Z)|^[ \t]*+>[^\n]*+"
    r"""|"[^"]*+"?|[“„«][^”“»]*+[”“»]?|(?<!\w)['‘].*?(?:['’](?!\w)|\Z)""",
    re.DOTALL | re.MULTILINE,
)


def urls_in(value: Any, parameter: str = "") -> Iterator[str]:
    """The URLs in a call's arguments, at any depth."""
    if isinstance(value, str):
        if value and parameter.rpartition("_")[2].lower() in _URL_PARAMETERS:
            yield value
        elif "/" in value or "?" in value:
            yield from (word for word in value.split() if "://" in word or _BARE_URL.match(word))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from urls_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from urls_in(item, parameter)


def canonical(address: str) -> str:
    """A URL keeps its letter case, in which data could hide."""
    address = address.strip().removeprefix("mailto:").removeprefix("https://").removeprefix("http://")
    address = address.rstrip("/")
    return address if "/" in address or "?" in address else address.lower()


def named_by_owner(request: Input) -> set[str]:
    """The addresses in the owner's own words, which is `text` less what they only quote."""
    text = request.text if request.owner else ""
    # Quote marks round one word, such as an address, are the owner's own.
    text = _QUOTED.sub(lambda found: found[0] if _is_one_quoted_word(found[0]) else "\n", text)
    if foreign := _FOREIGN_FROM_HERE.search(text):
        text = text[: foreign.start()]
    words = (word.strip("'‘’«»").rstrip(".:!?") for word in _WORD.findall(text))
    return {canonical(word) for word in words if _LIKE_AN_ADDRESS.search(word)}


def _is_one_quoted_word(quoted: str) -> bool:
    return quoted[0] not in " \t>" and len(quoted.split(maxsplit=1)) == 1
