"""Scores candidates by a weighted sum of signals, each of which runs from about 0 to 1."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from wakelog.projections.search.candidates import TOLD_WITHIN_DAYS, Record, Visible
from wakelog.projections.search.documents import Hit, Trait
from wakelog.projections.search.pool import Pool
from wakelog.projections.search.query import Query

if TYPE_CHECKING:
    from wakelog.projections.search.vectors import Closeness

GRAM_CHARS = 4

WEIGHTS = {
    "words": 0.5,  # BM25 over stems
    "coverage": 2.0,  # the share of the query that it holds
    "fragments": 2.0,  # shared runs of letters
    "meaning": 2.5,  # closeness of vectors
    "answer": 2.5,  # it follows a relevant question
    "follow_up": 1.0,  # the message before the previous one is relevant
    "passage": 2.0,  # the query's words are in it or around it
    "occasion": 1.0,  # the query's words came up on its occasion
    "occasion_best": 3.0,  # the most relevant record of its occasion
    "link": 2.0,  # it is linked to a relevant record
    "subject": 2.0,  # it starts with the sender or subject that the query names
    "on_date": 3.0,
    "near_date": 3.0,  # things are often told some days after they happen
    "answer_kind": 1.5,  # it has a time for "when", or a name for "where" and "who"
    "opening": 1.0,  # people start a conversation with their news
    "length": 0.5,  # a short message seldom holds a fact
}

Signal = dict[int, float]


def rank(query: Query, visible: Visible, closeness: "Closeness | None", limit: int) -> list[Hit]:
    pool = Pool(query, visible, closeness, limit)
    scores = dict.fromkeys(pool.records, 0.0)
    for name, signal in signals(pool, closeness).items():
        for id_, value in signal.items():
            scores[id_] += WEIGHTS[name] * value
    best = sorted(scores, key=lambda id_: (scores[id_], id_), reverse=True)[:limit]
    return [Hit(id_, scores[id_], pool.comparable_coverage(id_)) for id_ in best]


def signals(pool: Pool, closeness: "Closeness | None") -> dict[str, Signal]:
    words = _scaled({id_: pool.together([id_]) for id_ in pool.records})
    own = {
        "words": words,
        "coverage": {id_: pool.coverage(id_) for id_ in words},
        "fragments": _fragments(pool),
    }
    relevance = words
    if closeness:
        # A record that still waits for its vector is judged by its words, not punished.
        meaning = own["meaning"] = words | closeness.of(list(words))
        relevance = {id_: (words[id_] + meaning[id_]) / 2 for id_ in words}
    return own | _context(pool, relevance) | _priors(pool)


def _context(pool: Pool, relevance: Signal) -> dict[str, Signal]:
    """What a record gains from the records around it."""
    found: defaultdict[str, Signal] = defaultdict(dict)
    occasions = defaultdict(list)
    for id_, record in pool.records.items():
        occasions[(record.day, record.scope, record.thread) if record.day else id_].append(id_)
        found["passage"][id_] = pool.together(pool.around(id_))
        if previous := pool.loaded(record.previous):
            if previous.traits & Trait.ASKS:
                found["answer"][id_] = relevance[previous.id]
            if record.traits & Trait.SPOKEN and (earlier := pool.loaded(previous.previous)):
                found["follow_up"][id_] = relevance[earlier.id]
    for ids in occasions.values():
        found["occasion"] |= dict.fromkeys(ids, pool.together(ids))
        found["occasion_best"] |= dict.fromkeys(ids, max(relevance[id_] for id_ in ids))
    for near, far in pool.links:
        if relevance[near] > relevance[far]:
            found["link"][far] = max(found["link"].get(far, 0), relevance[near] - relevance[far])
    return found | {name: _scaled(found[name]) for name in ("passage", "occasion")}


def _priors(pool: Pool) -> dict[str, Signal]:
    """What makes a record a likely answer, whichever words it shares with the query."""

    def where(test: Callable[[Record], object]) -> Signal:
        return {id_: 1.0 for id_, record in pool.records.items() if test(record)}

    query = pool.query
    first_words = {record.first_word for record in pool.records.values()}
    subject = next((term.plain for term in query.terms if term.plain in first_words), None)
    wanted = Trait.TELLS_TIME * bool(query.asks_when or query.periods) | Trait.HAS_NAME * query.asks_name
    nearby = [range(days.start - 1, days.stop + TOLD_WITHIN_DAYS) for days in pool.spans]
    return {
        "subject": where(lambda record: record.first_word == subject),
        "on_date": where(lambda record: record.day and any(record.day in days for days in pool.spans)),
        "near_date": where(lambda record: record.day and any(record.day in days for days in nearby)),
        "answer_kind": where(lambda record: record.traits & wanted),
        "opening": where(
            lambda record: record.traits & Trait.SPOKEN and record.day and record.previous is None
        ),
        "length": {
            id_: min(1, math.log((record.length + 1) / pool.visible.mean_length))
            for id_, record in pool.records.items()
            if record.traits & Trait.SPOKEN and record.day
        },
    }


def _fragments(pool: Pool) -> Signal:
    """Shared runs of letters see through compounds, verb prefixes and typing slips."""
    scores = dict.fromkeys(pool.records, 0.0)
    texts = [(id_, record.plain) for id_, record in pool.records.items()]
    for term, rarity in zip(pool.query.terms, pool.rarity, strict=True):
        padded = f" {term.plain} "
        for start in range(max(1, len(padded) - GRAM_CHARS + 1)):
            gram = padded[start : start + GRAM_CHARS]
            holders = [id_ for id_, text in texts if gram in text]
            weight = min(rarity, pool.visible.rarity(len(holders)))
            for id_ in holders:
                scores[id_] += weight
    return _scaled({id_: scores[id_] / (1 + pool.damping(record)) for id_, record in pool.records.items()})


def _scaled(signal: Signal) -> Signal:
    top = max(signal.values(), default=0) or 1
    return {id_: value / top for id_, value in signal.items()}
