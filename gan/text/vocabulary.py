"""Captions to words."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

MAX_VOCABULARY = 50_000
PADDING = "<pad>"

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # In these scripts each character counts as a word.
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


def split_words(caption: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", caption).lower())


def build_vocabulary(captions: Iterable[str]) -> list[str]:
    """A word's id is its place. The most frequent come first, after the padding."""
    counts: Counter[str] = Counter()
    for caption in captions:
        counts.update(split_words(caption))
    return [PADDING, *sorted(counts, key=lambda word: (-counts[word], word))[: MAX_VOCABULARY - 1]]
