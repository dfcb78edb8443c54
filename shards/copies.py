"""Finds the copies of one picture, also those saved again at another size or quality, and makes them one sample."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from t2igan.shards import images, splits
from t2igan.shards.account import Account
from t2igan.shards.convert import Picture
from t2igan.shards.record import Record

HASHES, BITS, NEIGHBOURS = 8, 32, 4
THUMBNAIL_LEVELS = 10  # How far any value of two copies' thumbnails may differ.
LEVELS, MEAN_LEVELS = 18, 2  # The same for their likenesses, and on average.
FULL_CONTRAST = 30
ROWS_AT_ONCE = 2**14

Converted = tuple[Record, Picture]


def merge(converted: list[Converted], account: Account) -> list[Record]:
    """A record for each picture, whose image is now the stored JPEG."""
    return [_as_one([converted[place] for place in group], account) for group in _groups(converted)]


def _groups(converted: list[Converted]) -> list[list[int]]:
    same_bytes = defaultdict(list)
    for place, (record, picture) in enumerate(converted):
        same_bytes[picture.digest, record.box].append(place)
    groups = list(same_bytes.values())
    firsts = [converted[group[0]] for group in groups]
    likeness = functools.lru_cache(maxsize=4096)(lambda number: np.frombuffer(firsts[number][1].likeness(), np.uint8))
    leaders = list(range(len(groups)))

    def leader(number: int) -> int:
        while leaders[number] != number:
            number = leaders[number]
        return number

    for pair in sorted(set(_candidates([picture.thumbnail for _, picture in firsts]))):
        # Leaders are compared, so that the frames of a slow film do not chain into one.
        one, other = sorted(map(leader, pair))
        if one != other and _same(likeness(one), likeness(other)):
            leaders[other] = one
            groups[one] += groups[other]
            groups[other] = []
    return [group for group in groups if group]


def _candidates(thumbnails: list[bytes]) -> Iterator[tuple[int, int]]:
    """Pairs with like thumbnails. Sorted by the sides of random planes that they lie on, those are neighbours."""
    values = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(thumbnails), 3 * images.THUMBNAIL_SIDE**2)
    normals = np.random.default_rng(0).standard_normal((values.shape[1] // 3, 3, HASHES * BITS), np.float32)
    planes = (normals - normals.mean(axis=0)).reshape(values.shape[1], -1)  # Blind to a picture's mean colour.
    parts = np.array_split(values, len(values) // ROWS_AT_ONCE + 1)
    hashes = np.concatenate([np.packbits(part @ planes > 0.5, axis=1) for part in parts]).view(np.uint32)
    brightness = values.sum(axis=1)
    for keys in hashes.T:
        order = np.lexsort((brightness, keys))
        for step in range(1, NEIGHBOURS + 1):
            pairs = np.stack([order[:-step], order[step:]], axis=1)
            pairs = pairs[keys[pairs[:, 0]] == keys[pairs[:, 1]]]
            one, other = values[pairs[:, 0]], values[pairs[:, 1]]
            alike = (np.maximum(one, other) - np.minimum(one, other)).max(axis=1) <= THUMBNAIL_LEVELS
            yield from map(tuple, np.sort(pairs[alike]).tolist())


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """Saving again adds faint noise everywhere. A strong change in one place makes another picture."""
    difference = np.abs(one.astype(np.int16) - other)
    excess = max(difference.max() / LEVELS, difference.mean() / MEAN_LEVELS)
    # Plain pictures differ in little, so there little must count.
    return bool(excess <= 1 and excess <= one.reshape(-1, 3).std(axis=0).max() / FULL_CONTRAST)


def _as_one(copies: list[Converted], account: Account) -> Record:
    """The largest copy in the split furthest from training takes the others' captions."""
    stated = {record.split for record, _ in copies} - {None}
    split = splits.strictest(stated)
    copies.sort(key=lambda copy: (copy[0].split != split, -copy[1].pixels, copy[0].name))
    (kept, picture), *others = copies
    for change in picture.changes:
        account.note(change, kept.name)
    if len(stated) > 1:
        account.note("shared", kept.name, f"also {next(r.name for r, _ in others if r.split not in (split, None))}")
    kept = replace(kept, image=picture.jpeg, captions=list(kept.captions), claims=())
    known = set(kept.captions)
    for record, _ in others:
        account.note("copy", record.name, f"the same as {kept.name}")
        new = [number for number, caption in enumerate(record.captions) if caption not in known]
        known.update(record.captions)
        kept.captions += [record.captions[number] for number in new]
        kept.label = kept.label or record.label
        if kept.vectors is not None and record.vectors is not None:
            kept.vectors = np.concatenate([kept.vectors, record.vectors[new]])
    return kept
