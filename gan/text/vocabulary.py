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


def describe_omissions(vocabulary: Iterable[str], captions: Iterable[str]) -> str | None:
    """How much of the captions an encoder with this vocabulary will never see, if anything."""
    known, unknown, total, emptied = set(vocabulary), Counter[str](), 0, 0
    for words in map(split_words, captions):
        unknown.update(missing := [word for word in words if word not in known])
        total, emptied = total + len(words), emptied + (len(missing) == len(words))
    if not unknown:
        return None
    return (
        f"The text encoder lacks {len(unknown):,} of the training captions' words, such as "
        f"{', '.join(word for word, _ in unknown.most_common(5))}. That leaves out {unknown.total():,} of {total:,} "
        f"uses of a word ({unknown.total() / total:.1%}), and the whole of {emptied:,} captions."
    )
