"""Cuts text of any language into words, and gives each word the forms under which it is found.

Forms hold only letters, digits and marks, so they are safe inside a quoted FTS5 string.
Nothing here keeps a cache: erased text must not linger in memory.
"""

import re
import unicodedata
from typing import NamedTuple

import Stemmer

from wakelog.projections.search.vocabulary import BASE_FORMS, ENGLISH_STOP_WORDS, HUNGARIAN_STOP_WORDS

MAX_WORD_CHARS = 64
PREFIX_CHARS = 5

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no space marks the end of a stem.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # \w leaves out their vowel signs
_WORD = re.compile(
    rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+|[\u2600-\u27bf\U0001f300-\U0001faff])"
)
_OPTIONAL_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u200c\u200d]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


class Word(NamedTuple):
    """One word, from its most to its least exact form. A leading letter keeps the kinds of form apart."""

    written: str
    plain: str
    english: str
    hungarian: str
    prefix: str

    @property
    def forms(self) -> tuple[str, str, str]:
        return self.english, self.hungarian, self.prefix


def split(text: str) -> list[str]:
    """Words as written. Scripts without spaces give each character and each pair of characters."""
    words = []
    for unspaced, word in _WORD.findall(_OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKC", text))):
        if word:
            words.append(word[:MAX_WORD_CHARS])
        for start, character in enumerate(unspaced):
            words += [unspaced[start - 1 : start + 1], character] if start else [character]
    return words


def fold(word: str) -> str:
    """Without case or accents."""
    if word.isascii():
        return word.lower()
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", bare).translate(_STROKED)


def analyse(text: str) -> list[Word]:
    # A stemmer must not be shared between threads, and one without a cache is cheap to make.
    english, hungarian = Stemmer.Stemmer("english", 0), Stemmer.Stemmer("hungarian", 0)
    words = []
    for written in split(text):
        plain = fold(written)
        stem = english.stemWord(BASE_FORMS.get(plain, plain))
        root = fold(hungarian.stemWord(written.lower()))
        prefix = plain[:PREFIX_CHARS] if plain.isalpha() else plain
        words.append(Word(written, plain, f"E{stem}", f"H{root if len(root) > 2 else plain}", f"P{prefix}"))
    return words


def stop_words(words: list[Word]) -> frozenset[str]:
    """The list that fits the text: "van" and "mint" mean something in English."""
    english = sum(word.plain in ENGLISH_STOP_WORDS for word in words)
    hungarian = sum(word.plain in HUNGARIAN_STOP_WORDS or not word.written.isascii() for word in words)
    return HUNGARIAN_STOP_WORDS if hungarian > english else ENGLISH_STOP_WORDS
