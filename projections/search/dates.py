"""Finds the days, months and years that a query names, in English, Hungarian or ISO spelling."""

import calendar
import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from wakelog.projections.search.vocabulary import MONTHS

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})(?:[aei]n|b[ae]n|i)?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
# A short name alone is too often another word, as in "may I" or "ask Jan".
_LONE_MONTH = rf"(?:(?<=in )|(?<=of )|(?=\w{{5}}|june|july)){_MONTH}"
_SPELLINGS = [
    re.compile(rf"\b{spelling}\b")
    for spelling in (
        rf"{_YEAR} (?P<month>[01]?\d) {_DAY}",
        rf"{_DAY} (?:of )?{_MONTH} {_YEAR}",
        rf"{_MONTH} {_DAY} {_YEAR}",
        rf"{_YEAR} {_MONTH} {_DAY}",
        rf"{_MONTH} (?:of )?{_YEAR}",
        rf"{_YEAR} {_MONTH}",
        rf"{_MONTH} {_DAY}",
        rf"{_DAY} (?:of )?{_MONTH}",
        _LONE_MONTH,
        _YEAR,
    )
]


class Period(NamedTuple):
    year: int | None
    month: int | None
    day: int | None

    def days(self, newest: date) -> range:
        """Day ordinals, none if the calendar has no such date. With no year: the last such by `newest`."""
        year = self.year or newest.year - ((self.month, self.day or 1) > (newest.month, newest.day))
        with suppress(ValueError):
            first = date(year, self.month or 1, self.day or 1)
            last = date(year, self.month or 12, self.day or calendar.monthrange(year, self.month or 12)[1])
            return range(first.toordinal(), last.toordinal() + 1)
        return range(0)


def named_periods(plain_words: list[str]) -> list[Period]:
    text = " ".join(plain_words)
    periods = []
    for spelling in _SPELLINGS:
        for match in spelling.finditer(text):
            parts = (match.groupdict().get(name) for name in Period._fields)
            periods.append(Period(*(MONTHS.get(part) or int(part) if part else None for part in parts)))
        text = spelling.sub("|", text)
    return periods
