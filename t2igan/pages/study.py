"""MS-GAN's user study (§4.2): voters pick, for each caption, the image that fits it best."""

import contextlib
import json
import random
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from t2igan import scoring
from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import find_snapshot
from t2igan.gan.files import pictures
from t2igan.pages import write_page
from t2igan.shards.sources.folder import read_text
from t2igan.shards.stream import fixed_batch


class Ballot(NamedTuple):
    time: tuple[float, float]  # Of its last change, and of its file for pages that did not record one.
    path: Path
    voter: str
    votes: list[int]  # Models, by their numbers.


def write_study(models: Sequence[str], data: str | None, out: Path, captions: int, seed: int) -> tuple[Path, Path]:
    """Returns the page and its key."""
    folders, key_file = [find_snapshot(model) for model in models], out.with_suffix(".key.json")
    if len(set(folders)) < max(len(folders), 2):
        raise RunError("A study compares two or more different runs or snapshots.")
    if key_file.exists():
        raise RunError(f"{key_file} exists, and votes already cast need it. Choose another --out.")
    dataset = scoring.Origin.of(folders[0]).dataset(data)
    if not dataset.manifest.captioned:
        raise RunError(f"A study needs captions, and {dataset.root} has none. Name other shards with --data.")
    images = dataset.manifest.splits["test"].images
    batch = fixed_batch(dataset, "test", sorted(random.Random(seed).sample(range(images), min(captions, images))))

    from t2igan.gan.snapshot import Snapshot

    by_model, seeds = [], range(seed, seed + len(batch.captions))
    for snapshot in map(Snapshot.load, folders):
        pixels = snapshot.generate(batch.captions, seeds, vectors=batch.vectors)
        by_model.append(pictures.to_pictures(pixels[snapshot.config.resolution]))
    side = max(row[0].width for row in by_model)  # One size for all, so that it gives no model away.
    # Not from the seed: nobody should be able to work the order out from the command.
    orders = [random.SystemRandom().sample(range(len(models)), len(models)) for _ in batch.captions]
    questions = [
        (caption, [by_model[model][row].resize((side, side), Image.Resampling.BICUBIC) for model in order])
        for row, (caption, order) in enumerate(zip(batch.captions, orders, strict=True))
    ]
    key = {"study": uuid.uuid4().hex, "models": list(models), "snapshots": list(map(str, folders)), "orders": orders}
    write_page(out, "study", study=key["study"], questions=questions)
    key_file.write_text(json.dumps(key))
    return out, key_file


def count_votes(key_file: Path, vote_files: Sequence[Path], say: Callable[[str], None]) -> dict[str, Any]:
    """The perceptual similarity score: each model's percentage of the votes. A voter's latest votes count, once."""
    key = _read(key_file, "the key of a study", {"study", "models", "orders"})
    ballots: dict[str, list[int]] = {}
    for _, path, voter, votes in sorted((_ballot(path, key, key_file) for path in vote_files), key=lambda b: b.time):
        if votes:
            ballots[voter] = votes
        else:
            say(f"{path} holds no votes, and is not counted.")
    counts = Counter(model for votes in ballots.values() for model in votes)
    if not counts:
        raise RunError("There are no votes. Give the files that the voters saved, after the key.")
    shares = {name: 100 * counts[number] / counts.total() for number, name in enumerate(key["models"])}
    return {"voters": len(ballots), "votes": counts.total(), "pss": shares}


def _ballot(path: Path, key: dict[str, Any], key_file: Path) -> Ballot:
    fields = _read(path, "a voter's file", {"study", "voter", "choices"})
    if fields["study"] != key["study"]:
        raise RunError(f"{path} is from another study than {key_file}.")
    choices, changed, allowed = fields["choices"], fields.get("changed", 0), [None, *range(len(key["models"]))]
    is_whole = isinstance(changed, int) and isinstance(choices, list) and len(choices) == len(key["orders"])
    if not is_whole or any(choice not in allowed for choice in choices):
        raise RunError(f"{path} is damaged: it should hold one choice for each caption.")
    votes = [order[int(choice)] for order, choice in zip(key["orders"], choices, strict=True) if choice is not None]
    return Ballot((changed, path.stat().st_mtime), path, str(fields["voter"]), votes)


def _read(path: Path, what: str, keys: set[str]) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(fields := json.loads(read_text(path)), dict) and keys <= fields.keys():
            return fields
    raise RunError(f"{path} is not {what}.")
