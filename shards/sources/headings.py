"""What a column or a JSON field is for, by its name."""

import functools
import re
from collections.abc import Sequence

from t2igan.shards.splits import NAMES

# Matched against a heading in lower case, without spaces or punctuation. Earlier patterns win.
ROLES = {
    "image": [
        "filename",
        "(image|img|file|photo)(path|file|name|filename)",
        "image|img|file|path|photo|picture|jpg|png|webp",
        "(image|img|photo)id|key",
        "id|name",
    ],
    "folder": ["filepath|folder|dir|directory"],
    "caption": [r"captions?\d*", r"(text|description|prompt|comment|sentence)s?\d*", "txt|alt|alttext|raw", "title"],
    "label": ["label", "class|category|cls|classname"],
    "split": ["split", f"is({'|'.join(NAMES)})(image|img)?"],
}


@functools.lru_cache(maxsize=4096)
def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


@functools.lru_cache(maxsize=4096)
def ranked(role: str, headings: tuple[str, ...]) -> list[list[int]]:
    """For each of the role's patterns that some headings match, their places."""
    places = ([n for n, name in enumerate(headings) if re.fullmatch(pattern, plain(name))] for pattern in ROLES[role])
    return list(filter(None, places))


def best(role: str, headings: Sequence[str], asked: Sequence[str] = ()) -> list[int]:
    """The places of the headings that the user asked for, or else of the role's best."""
    if asked:
        return [place for name in asked for place, heading in enumerate(headings) if plain(heading) == plain(name)]
    return next(iter(ranked(role, tuple(headings))), [])
