"""Reads a question: the words worth looking for, the dates it names, and the kind of answer it wants."""

import re
from dataclasses import dataclass

from wakelog.projections.search.dates import Period, named_periods
from wakelog.projections.search.words import Word, analyse, stop_words

MAX_QUERY_CHARS = 4000
MAX_TERMS = 24
MAX_PERIODS = 4

_ASKS_WHEN = re.compile(
    r"^when\b|\b(?:how long|(?:what|which) (?:year|month|day|date|time)|mikor|miota|meddig)"
)
_ASKS_NAME = re.compile(r"^(?:where|which|who|hol|hova|ki|melyik)\b|\b(?:names?|neve)\b")


@dataclass(frozen=True)
class Query:
    terms: list[Word]
    periods: list[Period]
    asks_when: bool
    asks_name: bool


def parse(text: str) -> Query:
    words = analyse(text[:MAX_QUERY_CHARS])
    plain = [word.plain for word in words]
    stops = stop_words(words)
    telling = [
        word
        for position, word in enumerate(words)
        # A capital inside a sentence marks a name: Will, May, the US.
        if word.plain not in stops or (position and len(word.plain) > 1 and not word.written.islower())
    ]
    terms = list({word.english: word for word in telling or words}.values())
    # Long words and numbers tend to be the rare ones.
    kept = set(sorted(terms, key=lambda word: (word.plain.isalpha(), -len(word.plain)))[:MAX_TERMS])
    return Query(
        terms=[word for word in terms if word in kept],
        periods=named_periods(plain)[:MAX_PERIODS],
        asks_when=bool(_ASKS_WHEN.search(" ".join(plain))),
        asks_name=bool(_ASKS_NAME.search(" ".join(plain))),
    )
