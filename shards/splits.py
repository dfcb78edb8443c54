"""The one place that decides splits. Readers only report what a source says, as claims."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from t2igan.shards.account import Account
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import SPLITS
from t2igan.shards.record import Claim, Record

TEST_SHARE = 0.1
MAX_HELD_OUT = 10_000
NAMES = {
    **dict.fromkeys(["train", "training", "trainval", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], "test"),
}
# Words that say what a folder holds, and nothing about which images.
FILLERS = (
    "image img jpg jpeg png photo picture pic caption text txt label annotation data dataset set split list file id"
)
_FILLER = "|".join(f"{word}s?" for word in FILLERS.split())
_IS_FILLER = re.compile(_FILLER).fullmatch
_SPLIT_WORD = re.compile(f"({'|'.join(NAMES)})(?:{_FILLER})?")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|zip)$", re.IGNORECASE)
_NARROWEST_FIRST = ("column", "list", "class", "folder")
_CARVED = {("train", "val"), ("val", "test")}  # People cut a val from their train folder, and a test from their val.


def words(name: str) -> list[str]:
    """Those that tell things apart: `Flickr_8k.testImages` has flickr, k and test."""
    found = (word.lower() for word in _WORDS.findall(name))
    return [match[1] if (match := _SPLIT_WORD.fullmatch(word)) else word for word in found if not _IS_FILLER(word)]


def without_fillers(name: str) -> str:
    """`train_images` and `train_captions` are both `train`, and `images` is nothing."""
    return " ".join(words(name) + re.findall(r"\d+", name))


def named_by(name: str) -> str | None:
    """The split of a name that says nothing else, such as `Valid`, `test_images` or `train2014`."""
    found = words(name)
    return NAMES.get(found[0]) if len(found) == 1 else None


def claim_of_name(name: str, origin: str) -> Claim | None:
    """What the name of a table, list or archive says of all that is in it."""
    found = [word for word in words(name) if word in NAMES]
    splits = {NAMES[word] for word in found}
    if "trainval" in found or splits == {"train", "val"}:
        return Claim("train", "hint", origin)
    return Claim(splits.pop(), "list", origin) if len(splits) == 1 else None


@functools.lru_cache(maxsize=4096)
def split_of_path(path: str) -> str | None:
    return strictest(named_by(part) for part in path.split("/"))


def strictest(splits: Iterable[str | None]) -> str | None:
    """The one furthest from training."""
    return max(filter(None, splits), key=SPLITS.index, default=None)


def decide(records: dict[str, Record], account: Account) -> None:
    """Gives each record the split that its claims and its path, the key, agree on."""
    places = {path: _place(path) for path, record in records.items() if record.image}
    by_place = _claims_of_places(set(places.values()))
    for path, place in places.items():
        record = records[path]
        record.split = _settle(record.name, record.claims + by_place[place], account)


def divide(shuffled: list[Record]) -> dict[str, list[Record]]:
    """The test split is the source's, else its validation split, else a held-out share."""
    splits = {name: [record for record in shuffled if (record.split or "train") == name] for name in SPLITS}
    if not splits["test"]:
        splits["test"], splits["val"] = splits["val"], []
    if not splits["test"]:
        held_out = min(math.ceil(len(shuffled) * TEST_SHARE), MAX_HELD_OUT)
        unclaimed_first = sorted(shuffled, key=lambda record: record.split is not None)
        splits["train"], splits["test"] = unclaimed_first[held_out:], unclaimed_first[:held_out]
    return splits


def _settle(name: str, claims: tuple[Claim, ...], account: Account) -> str | None:
    """Two lists may share an image. Two kinds of claim must not differ, and a hint yields to any other."""
    if len({claim.split for claim in claims}) < 2:
        return claims[0].split if claims else None
    kinds = [own for kind in _NARROWEST_FIRST if (own := {c.split: c for c in claims if c.kind == kind})]
    for narrow, broad in itertools.combinations(kinds, 2):
        one, other = narrow[max(narrow, key=SPLITS.index)], broad[max(broad, key=SPLITS.index)]
        if not narrow.keys() & broad.keys() and (other.split, one.split) not in _CARVED:
            raise DataError(
                f"The source contradicts itself: {name} is in {one.split!r} by {one.origin}, "
                f"but in {other.split!r} by {other.origin}. Correct or rename one of them."
            )
    if shared := next((own for own in kinds if len(own) > 1), None):
        account.note("shared", name, " and ".join(claim.origin for claim in shared.values()))
    return strictest(itertools.chain(*kinds)) or strictest(claim.split for claim in claims)


def _place(path: str) -> str:
    """The folder, and of the file's own name only what may tell a split: `test_0001.jpg` becomes `test_0`."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/{re.sub(r'[0-9]+', '0', name.rpartition('.')[0]) if _SPLIT_WORD.search(name.lower()) else ''}"


def _claims_of_places(places: Collection[str]) -> dict[str, tuple[Claim, ...]]:
    paths = {place: place.split("/") for place in places}
    paired = _paired({part for parts in paths.values() for part in parts})
    common = sum(1 for _ in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths.values(), strict=False)))

    def claims(parts: list[str]) -> Iterable[Claim]:
        for depth, part in enumerate(parts):
            origin, is_file = f"the folder {'/'.join(parts[: depth + 1])}", depth == len(parts) - 1
            if _ARCHIVE.search(part) and (claim := claim_of_name(part, "")):
                split, origin, firm = claim.split, f"the name of {part}", claim.kind != "hint"
            elif found := paired.get(part) or (None if is_file else named_by(part)):
                # Other splits are cut from COCO's val2014, and from a folder that is called trainval.
                split, firm = found, not is_file and not re.search(r"\d{4}|trainval", part.lower())
            else:
                continue
            yield Claim(split, "folder" if firm and depth >= common else "hint", origin)

    def strongest(parts: list[str]) -> tuple[Claim, ...]:
        """So `test/train/` is a class of test images, whatever it is called."""
        found = list(claims(parts))
        return (max(found, key=lambda claim: (claim.kind != "hint", SPLITS.index(claim.split))),) if found else ()

    return {place: strongest(parts) for place, parts in paths.items()}


def _paired(names: Iterable[str]) -> dict[str, str]:
    """`cars_train` is a split beside `cars_test`, but `bullet_train` is none beside `test_tube`."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        if claim := claim_of_name(name, ""):
            families[tuple(word for word in words(name) if word not in NAMES)][name] = claim.split
    return {name: split for own in families.values() if len(set(own.values())) > 1 for name, split in own.items()}
