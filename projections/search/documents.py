"""What goes into the index, what is kept of it, and what a search gives back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from wakelog.projections.search.vocabulary import TIME_WORDS
from wakelog.projections.search.words import analyse

_SPEAKER_LABEL = re.compile(r"\w[\w.@+-]{0,63}(?: \w{1,30}){0,2}: ")
_INNER_CAPITAL = re.compile(r"[a-z] [\"']?[A-Z][a-z]")


@dataclass(frozen=True)
class Document:
    """One record. Only `text` and `keywords` are read as content.

    Records of one scope and thread whose `at` falls on one day are an occasion, and lend each other
    relevance. Leave `at` out when a record has no time of its own. Write a message as "Sender: text".
    """

    id: int
    text: str
    keywords: Sequence[str] = ()
    at: datetime | None = None
    links: Sequence[int] = ()
    scope: str = ""
    thread: str = ""


class Hit(NamedTuple):
    """`score` orders the hits of one search. `coverage` compares across searches: from 0 to 1, the
    share of the query, weighted by rarity, that the record itself contains."""

    id: int
    score: float
    coverage: float


class Trait(IntEnum):
    """Bits of a record's `traits`."""

    SPOKEN = 1
    ASKS = 2
    TELLS_TIME = 4
    HAS_NAME = 8


class Digest(NamedTuple):
    """`plain` and `forms` have a space on each side of every word, so a substring test finds whole words."""

    plain: str
    forms: str
    length: int
    traits: int


def digest(document: Document) -> Digest:
    words = analyse(" ".join([document.text, *document.keywords]))
    plain = [word.plain for word in words]
    traits = (
        Trait.SPOKEN * bool(_SPEAKER_LABEL.match(document.text))
        | Trait.ASKS * ("?" in document.text)
        | Trait.TELLS_TIME * (not TIME_WORDS.isdisjoint(plain))
        | Trait.HAS_NAME * bool(_INNER_CAPITAL.search(document.text))
    )
    forms = [form for word in words for form in word.forms]
    return Digest(f" {' '.join(plain)} ", f" {' '.join(forms)} ", len(words), traits)
