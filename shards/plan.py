"""From a source's records to the list of what goes into each shard."""

import hashlib
import math
from dataclasses import dataclass

from t2igan.shards import splits
from t2igan.shards.record import Record

WANTED_SHARDS = 128
MIN_SHARD_IMAGES, MAX_SHARD_IMAGES = 32, 1000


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


def classes_of(records: list[Record]) -> list[str]:
    return sorted({record.label for record in records if record.label is not None})


def plan_shards(records: list[Record], size: int, seed: int = 0) -> list[ShardPlan]:
    # Sources are often sorted by class. A hash of the name shuffles them whatever their own order.
    shuffled = sorted(records, key=lambda record: hashlib.sha256(f"{seed} {record.name!a}".encode()).digest())
    label_of = {name: label for label, name in enumerate(classes_of(records))}
    shards = []
    for split, members in splits.divide(shuffled).items():
        length = min(max(math.ceil(len(members) / WANTED_SHARDS), MIN_SHARD_IMAGES), MAX_SHARD_IMAGES)
        for number, start in enumerate(range(0, len(members), length)):
            part = members[start : start + length]
            labels = [None if record.label is None else label_of[record.label] for record in part]
            shards.append(ShardPlan(split, number, size, part, labels))
    return shards
