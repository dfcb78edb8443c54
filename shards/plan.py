"""From a source's records to the list of what goes into each shard."""

import hashlib
import math
import re
from dataclasses import dataclass, replace

from t2igan.shards.manifest import SPLITS
from t2igan.shards.record import Record

TEST_SHARE = 0.1
MAX_HELD_OUT = 10_000
WANTED_SHARDS = 128
MIN_SHARD_IMAGES, MAX_SHARD_IMAGES = 32, 1000
MAX_CAPTION_CHARACTERS = 10_000

_WORD = re.compile(r"[^\W_]")


@dataclass(frozen=True, slots=True)
class Skip:
    kind: str  # "image" or "caption"
    source: str
    reason: str


@dataclass(frozen=True)
class ShardPlan:
    split: str
    number: int
    size: int
    records: list[Record]
    labels: list[int | None]

    @property
    def name(self) -> str:
        return f"{self.split}-{self.number:06d}.tar"


@dataclass(frozen=True)
class Plan:
    layout: str
    size: int
    classes: list[str]
    shards: list[ShardPlan]
    skipped: list[Skip]
    images: int  # These two count what the source offered, the skipped included.
    captions: int


def plan_shards(layout: str, records: list[Record], size: int, seed: int = 0) -> Plan:
    skipped: list[Skip] = []
    usable = [kept for record in records if (kept := _usable(record, skipped))]
    # Sources are often sorted by class. A hash of the name shuffles them whatever their own order.
    usable.sort(key=lambda record: hashlib.sha256(f"{seed} {record.name!a}".encode()).digest())
    classes = sorted({record.label for record in usable if record.label is not None})
    label_of = {name: label for label, name in enumerate(classes)}
    shards = []
    for split, members in _splits(usable).items():
        length = min(max(math.ceil(len(members) / WANTED_SHARDS), MIN_SHARD_IMAGES), MAX_SHARD_IMAGES)
        for number, start in enumerate(range(0, len(members), length)):
            part = members[start : start + length]
            labels = [None if record.label is None else label_of[record.label] for record in part]
            shards.append(ShardPlan(split, number, size, part, labels))
    return Plan(layout, size, classes, shards, skipped, len(records), sum(len(record.captions) for record in records))


def tidy(caption: str) -> str:
    """NUL and U+FFFD count as white space: exports pad with the first, and Reed's captions have the second."""
    return " ".join(caption.replace("\ufffd", " ").replace("\0", " ").split())


def _usable(record: Record, skipped: list[Skip]) -> Record | None:
    captions = [tidy(caption) for caption in record.captions]
    kept = []
    for number, caption in enumerate(captions):
        if len(caption) > MAX_CAPTION_CHARACTERS:
            skipped.append(Skip("caption", record.name, f"over the limit of {MAX_CAPTION_CHARACTERS:,} characters"))
        elif not _WORD.search(caption):
            skipped.append(Skip("caption", record.name, f"empty: {caption!r} has no letter or digit"))
        else:
            kept.append(number)
    if record.path is None or not kept:
        skipped.append(Skip("image", record.name, "no caption" if record.path else "not found in the source folder"))
        return None
    vectors = None if record.vectors is None else record.vectors[kept]
    return replace(record, captions=[captions[number] for number in kept], vectors=vectors)


def _splits(shuffled: list[Record]) -> dict[str, list[Record]]:
    """The test split is the source's, else its validation split, else a held-out share."""
    splits = {name: [record for record in shuffled if (record.split or "train") == name] for name in SPLITS}
    if not splits["test"]:
        splits["test"], splits["val"] = splits["val"], []
    if not splits["test"]:
        held_out = min(math.ceil(len(shuffled) * TEST_SHARE), MAX_HELD_OUT)
        splits["train"], splits["test"] = shuffled[held_out:], shuffled[:held_out]
    return splits
