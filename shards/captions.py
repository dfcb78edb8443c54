"""What counts as a caption."""

import ast
import contextlib
import json
import re
import unicodedata
from typing import Any

import regex

MAX_CAPTION_CHARACTERS = 10_000
NO_CAPTION = ""  # The one caption of each sample in shards that have none.

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")
_FOUR_NUMBERS = re.compile(r"\d(?:[ ,;]+[-+.\de]+){3}")
_ADDRESS = re.compile(r"https?://\S+|\S+\.(jpe?g|png|webp|heic)", re.IGNORECASE)
_BLANKS = frozenset(["nan", "NaN", "None", "null", "NULL", "NA", "N/A", "#N/A", "<NA>"])
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_LIST = re.compile(rf"[\[(]\s*+(?:{_QUOTED}\s*+,?\s*+)*+[\])]", re.DOTALL)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?V1)[[{_UNSPACED}]&&\p{{L}}]|[\p{{L}}\p{{N}}][^\s{_UNSPACED}]*")


def tidy(caption: str) -> str:
    """NUL and U+FFFD count as white space: exports pad with the first, and Reed's captions have the second."""
    return " ".join(unicodedata.normalize("NFC", caption).replace("\ufffd", " ").replace("\0", " ").split())


def flaw(caption: str) -> str | None:
    """Why a tidied text is no caption, if it is none."""
    if len(caption) > MAX_CAPTION_CHARACTERS:
        return f"over the limit of {MAX_CAPTION_CHARACTERS:,} characters"
    if caption in _BLANKS or not _LETTER_OR_DIGIT.search(caption):
        return f"empty: {caption!r} has no word"
    if is_box(caption):
        return "numbers such as a detector's box coordinates, not words"
    if " " not in caption and _ADDRESS.fullmatch(caption):
        return "a file's name or address, not words"
    return None


def is_box(text: str) -> bool:
    """Four or more numbers, with at most a class's name beside them."""
    if not _FOUR_NUMBERS.search(text):
        return False
    tokens = re.findall(r"[^\s,;\[\]()]+", text)
    numbers = sum(bool(_NUMBER.fullmatch(token)) for token in tokens)
    return numbers >= 4 and len(tokens) - numbers <= 1


def count_words(caption: str) -> int:
    """In scripts that are written without spaces, each letter counts as a word."""
    return len(_WORD.findall(caption))


def as_captions(value: Any) -> list[str]:
    """The texts in a cell or a JSON value. Raises ValueError for a value that holds something else."""
    match value:
        case None:
            return []
        case str() if value.lstrip().startswith(("[", "(")):
            return _spelled_list(value.strip())
        case [int() | float(), *_]:
            return [str(value)]
        case list():
            return [caption for item in value for caption in as_captions(item)]
        case {"raw": text} | {"caption": text} | {"text": text} | {"sentence": text}:
            return as_captions(text)
        case dict() | tuple():
            raise ValueError("a caption must be text, or a list of texts")
    return [str(value)]


def _spelled_list(text: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it. NumPy leaves out the commas, so each string is read by itself."""
    with contextlib.suppress(ValueError, RecursionError):
        return as_captions(json.loads(text))
    with contextlib.suppress(ValueError, SyntaxError):
        if _LIST.fullmatch(text):
            return [ast.literal_eval(item.replace("\n", " ")) for item in re.findall(_QUOTED, text, re.DOTALL)]
        if text.startswith("[{") and len(text) < 10 * MAX_CAPTION_CHARACTERS:
            return as_captions(ast.literal_eval(text))
    return [text]
